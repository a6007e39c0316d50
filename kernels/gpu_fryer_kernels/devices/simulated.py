"""A GPU simulated on the CPU: real matmuls of small matrices, on the clock of a modelled card."""

import os
import time
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from gpu_fryer.planning.precisions import PRECISIONS
from gpu_fryer.processes.protocol import SimulatedGpu, TransferPath
from gpu_fryer.records.events import Precision
from gpu_fryer_kernels.devices.base import DeviceEvent, HostCopy, PeerMemory
from gpu_fryer_kernels.matmul.layout import TILE
from gpu_fryer_kernels.triton_kernels.catalog import LINE_WORDS
from gpu_fryer_kernels.triton_kernels.launch import InterpretedKernels, Kernels

# The model catches up after a stall this long, so that a noisy host does not change its speed.
_CATCH_UP_S = 1.0
# So that the order of a march still matters.
_MIN_PROGRAMS = 4


class SimulatedEvent:
    """The CPU computes at once, so a missing wait() would do no harm here. It is made an error."""

    def __init__(self, device: "SimulatedDevice", at: float) -> None:
        self._device, self.at, self.number = device, at, device.events_recorded

    def reached(self) -> bool:
        return time.monotonic() > self.at + _CATCH_UP_S

    def wait(self) -> None:
        self._device.sleep_until(self.at)
        self._device.events_waited = max(self._device.events_waited, self.number)

    def seconds_since(self, earlier: DeviceEvent) -> float:
        assert isinstance(earlier, SimulatedEvent)
        self._device.require_waited(self.number)
        return self.at - earlier.at


class _SimulatedCopy:
    def __init__(self, device: "SimulatedDevice", tensor: torch.Tensor) -> None:
        self._device, self._tensor, self._needs_event = device, tensor, device.events_recorded + 1

    def numpy(self) -> npt.NDArray[Any]:
        self._device.require_waited(self._needs_event)
        return self._tensor.numpy()


class SimulatedPeerMemory:
    def __init__(self, path: str) -> None:
        try:
            self.memory = torch.from_numpy(np.memmap(path, np.uint8, "r+"))
        except OSError as error:
            raise RuntimeError(error) from error

    def write(self, offset: int, source: torch.Tensor) -> None:
        self.memory[offset : offset + source.nbytes].view(source.dtype).copy_(source)

    def read(self, offset: int, out: torch.Tensor) -> None:
        out.copy_(self.memory[offset : offset + out.nbytes].view(out.dtype))

    def close(self) -> None:
        del self.memory


class SimulatedDevice:
    place = torch.device("cpu")
    scale = TILE

    def __init__(self, model: SimulatedGpu) -> None:
        self.facts = model.facts
        self._model = model
        self._busy_until = 0.0
        self.events_recorded = self.events_waited = 0

    def multiply(
        self, precision: Precision, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor
    ) -> None:
        # A CPU library may sum a row in another order when it moves. With narrow operands that
        # shows too rarely for the test at start-up to see it, and in doubles it does not show.
        wide = out.dtype if a.itemsize > 2 else torch.float64
        out.copy_(a.to(wide) @ b.to(wide).t())
        flop = 2 * out.numel() * a.shape[1] * self.scale**3
        self._queue(flop / (self._model.bf16_flops * PRECISIONS[precision].simulated_speed))

    def pin(self, size_bytes: int) -> torch.Tensor:
        return torch.zeros(size_bytes, dtype=torch.uint8)

    def share(self, size_bytes: int) -> tuple[torch.Tensor, str]:
        os.ftruncate(fd := os.memfd_create("shared"), size_bytes)
        return SimulatedPeerMemory(path := f"/proc/{os.getpid()}/fd/{fd}").memory, path

    def open_shared(self, handle: str) -> PeerMemory:
        return SimulatedPeerMemory(handle)

    def load_kernels(self, arena_bytes: int) -> Kernels:
        lines = arena_bytes // 8 // LINE_WORDS
        return InterpretedKernels(lines=1 << (lines // _MIN_PROGRAMS).bit_length() - 1)

    def freed(self, arena: torch.Tensor) -> AbstractContextManager[None]:
        return nullcontext()  # it is small, and numpy's views of it forbid that

    def moved(self, size_bytes: int, path: TransferPath) -> None:
        self._queue(size_bytes / self._model.bytes_per_s[path])

    def record_event(self) -> DeviceEvent:
        self._queue(0)
        self.events_recorded += 1
        return SimulatedEvent(self, self._busy_until)

    def copy_to_host_async(self, tensor: torch.Tensor) -> HostCopy:
        return _SimulatedCopy(self, tensor.clone())

    def sleep_until(self, moment: float) -> None:
        time.sleep(max(moment - time.monotonic(), 0))

    def require_waited(self, event_number: int) -> None:
        if event_number > self.events_waited:
            raise ValueError("a result was read before its event had been waited for")

    def _queue(self, seconds: float) -> None:
        now = time.monotonic()
        if now > self._busy_until + _CATCH_UP_S:
            self._busy_until = now
        self._busy_until += seconds
