"""A real GPU."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from gpu_fryer.processes.protocol import DeviceFacts, Open, TransferPath
from gpu_fryer.records.events import Precision
from gpu_fryer_kernels.devices.base import DeviceEvent, HostCopy, PeerMemory
from gpu_fryer_kernels.devices.cuda_ipc import CudaPeerMemory, handle_of
from gpu_fryer_kernels.triton_kernels.cubins import bundle_for
from gpu_fryer_kernels.triton_kernels.launch import CubinKernels, Kernels


class CudaEvent:
    def __init__(self) -> None:
        # A blocking event sleeps in wait(). The default spins a whole core.
        self._event = torch.cuda.Event(enable_timing=True, blocking=True)
        self._event.record()

    def reached(self) -> bool:
        return bool(self._event.query())

    def wait(self) -> None:
        self._event.synchronize()

    def seconds_since(self, earlier: DeviceEvent) -> float:
        assert isinstance(earlier, CudaEvent)
        return float(earlier._event.elapsed_time(self._event)) / 1000


class CudaDevice:
    scale = 1

    def __init__(self, order: Open) -> None:
        uuid, self._local_cpus = order.gpu.uuid or "", order.local_cpus
        # By UUID, since CUDA and NVML need not number the GPUs alike.
        os.environ["CUDA_VISIBLE_DEVICES"] = uuid if uuid.startswith("MIG-") else f"GPU-{uuid}"
        # Or torch 2.11 asks NVML about every card, and one sick card would hang all the workers.
        torch.cuda._cached_device_count = 1
        torch.cuda.init()
        properties = torch.cuda.get_device_properties(0)
        self.place = torch.device("cuda", 0)
        self._one = torch.ones((), device=self.place)
        self.facts = DeviceFacts(
            free_bytes=torch.cuda.mem_get_info()[0],
            unified=bool(properties.is_integrated),
            capability=(properties.major, properties.minor),
            sm_count=properties.multi_processor_count,
        )

    def multiply(
        self, precision: Precision, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor
    ) -> None:
        match precision:
            case "fp8":
                one = self._one
                torch._scaled_mm(
                    a, b.t(), one, one, out_dtype=out.dtype, use_fast_accum=True, out=out
                )
            case "int8":
                torch._int_mm(a, b.t(), out=out)
            case "bf16" | "fp16":
                torch.mm(a, b.t(), out_dtype=out.dtype, out=out)
            case _:
                torch.backends.cuda.matmul.fp32_precision = (
                    "tf32" if precision == "tf32" else "ieee"
                )
                torch.mm(a, b.t(), out=out)

    def pin(self, size_bytes: int) -> torch.Tensor:
        # Pages come from the NUMA node of the CPU that asks, and another node's are slower.
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, allowed.intersection(self._local_cpus) or allowed)
        pinned = torch.zeros(size_bytes, dtype=torch.uint8, pin_memory=True)
        os.sched_setaffinity(0, allowed)
        return pinned

    def share(self, size_bytes: int) -> tuple[torch.Tensor, str]:
        memory = torch.empty(size_bytes, dtype=torch.uint8, device=self.place)
        return memory, handle_of(memory)

    def open_shared(self, handle: str) -> PeerMemory:
        return CudaPeerMemory(handle, torch.cuda.current_stream().cuda_stream)

    def load_kernels(self, arena_bytes: int) -> Kernels:
        major, minor = self.facts.capability
        return CubinKernels(bundle_for(10 * major + minor), torch.cuda.current_stream().cuda_stream)

    @contextmanager
    def freed(self, arena: torch.Tensor) -> Iterator[None]:
        storage, size_bytes = arena.untyped_storage(), arena.nbytes
        storage.resize_(0)
        torch.cuda.empty_cache()  # or something that lasts could be put in the middle of its block
        try:
            yield
        finally:
            gc.collect()
            torch.cuda.empty_cache()
            storage.resize_(size_bytes)

    def moved(self, size_bytes: int, path: TransferPath) -> None:
        """A real GPU keeps its own pace."""

    def record_event(self) -> DeviceEvent:
        return CudaEvent()

    def copy_to_host_async(self, tensor: torch.Tensor) -> HostCopy:
        return tensor.to("cpu", non_blocking=True, copy=True)
