"""What every check works with: the device, its arena, and the way back to the supervisor."""

import os
import platform
import re
from collections import deque
from collections.abc import Generator
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch

from gpu_fryer.processes.protocol import CopyWith, EndCheck, Prepare
from gpu_fryer.records.events import Check, Setup
from gpu_fryer.units import MIB
from gpu_fryer_kernels.devices.base import Device
from gpu_fryer_kernels.injection import FaultInjector
from gpu_fryer_kernels.matmul import layout as layouts
from gpu_fryer_kernels.matmul.calibration import Load, allocate, calibrate
from gpu_fryer_kernels.matmul.exact import ExactProduct
from gpu_fryer_kernels.matmul.layout import Layout
from gpu_fryer_kernels.not_run import NotRun, unless_a_gpu_fault
from gpu_fryer_kernels.reporter import Reporter
from gpu_fryer_kernels.triton_kernels.launch import Kernels

# Large enough that a copy's launch is under 1% of its time. The host's budget includes it.
_PINNED_BYTES = 32 * MIB
_CHANGES_BITS = re.compile("CUBLAS|TORCH_BLAS|TORCH_ALLOW|TORCH_CUDNN|CUDA_MPS_ACTIVE")


def _software() -> str:
    """With the settings that change which kernels cuBLAS and torch choose."""
    settings = (f"{n}={v}" for n, v in sorted(os.environ.items()) if _CHANGES_BITS.match(n))
    versions = (f"torch {torch.__version__}", f"CUDA {torch.version.cuda}", platform.machine())
    # The library path can put another cuBLAS in the place of torch's own.
    loaded = sorted(
        set(re.findall(r"/.*/libcublas\S*", Path("/proc/self/maps").read_text("latin-1")))
    )
    sizes = (
        f"{path.name} of {path.stat().st_size} bytes" for path in map(Path, loaded) if path.exists()
    )
    return ", ".join([*versions, *sizes, *settings])


class CheckContext:
    def __init__(self, device: Device, order: Prepare, reporter: Reporter) -> None:
        self.device, self.reporter, self.injector = device, reporter, FaultInjector()
        self.exact = ExactProduct(device, order.seed)
        self.pinned = device.pin(_PINNED_BYTES // device.scale**2).view(torch.int64)
        self.arena, memory_bytes = allocate(device, order.budget_bytes)
        """The arena is of uint8, and stands for at least 768 MiB."""
        self.share = cache(device.share)
        """The memory stays for the worker's life, as others may still have it open."""
        self.orders: deque[CopyWith | EndCheck] = deque()
        self.waiting = False
        self._loads: dict[Layout, Load] = {}
        sm_count, arena_bytes = device.facts.sm_count, self.arena.nbytes * device.scale**2
        self.burn_loads = [
            self.load(layouts.choose(precision, sm_count, arena_bytes), "burn", order.seed)
            for precision in order.precisions
        ]
        loads = [load.facts for load in self.burn_loads]
        self.setup = Setup(memory_bytes, sm_count, loads, _software())
        self._kernels: Kernels | NotRun | None = None
        with suppress(NotRun):
            if order.own_kernels:
                self.kernels()

    def kernels(self) -> Kernels:
        """Raises NotRun."""
        try:
            with unless_a_gpu_fault():
                self._kernels = self._kernels or self.device.load_kernels(self.arena.nbytes)
        except NotRun as error:
            self._kernels = NotRun(f"its kernels could not be loaded: {error}")
        if isinstance(self._kernels, NotRun):
            raise self._kernels
        return self._kernels

    def next_order(self) -> Generator[None, None, CopyWith | EndCheck]:
        """For a check of pairs, in which the supervisor orders each step."""
        self.waiting = True
        while not self.orders:
            yield
        self.waiting = False
        return self.orders.popleft()

    def load(self, layout: Layout, check: Check, seed: int) -> Load:
        """Matmuls of this layout, calibrated on first use."""
        if layout not in self._loads:
            load, mismatch = calibrate(self.device, self.arena, layout, seed)
            if mismatch:
                self.reporter.wrong_product(check, load.facts, seed, False, mismatch)
            # CUDA loads a kernel on first use, which would otherwise happen on the burn's clock.
            torch.stack([self.exact.run(layout.precision).long()] * 2)
            self._loads[layout] = load
        return self._loads[layout]
