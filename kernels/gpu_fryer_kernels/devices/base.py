"""What the load needs from a device. Work is queued, and finishes in order, some time later."""

from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy.typing as npt
import torch

from gpu_fryer.planning.precisions import PRECISIONS
from gpu_fryer.processes.protocol import DeviceFacts, TransferPath
from gpu_fryer.records.events import Precision
from gpu_fryer_kernels.triton_kernels.launch import Kernels


def dtypes(precision: Precision) -> tuple[torch.dtype, torch.dtype]:
    """Of the operands, and of the result."""
    spec = PRECISIONS[precision]
    return getattr(torch, spec.dtype), getattr(torch, spec.result_dtype)


class HostCopy(Protocol):
    def numpy(self) -> npt.NDArray[Any]:
        """Call this only after waiting for an event that was recorded after the copy."""


class DeviceEvent(Protocol):
    """A point in the device's queue."""

    def reached(self) -> bool: ...

    def wait(self) -> None: ...

    def seconds_since(self, earlier: "DeviceEvent") -> float:
        """By the device's own clock. Both events must have been reached."""


class PeerMemory(Protocol):
    """Another worker's shared memory. Its copies are queued on this worker's device."""

    def write(self, offset: int, source: torch.Tensor) -> None: ...

    def read(self, offset: int, out: torch.Tensor) -> None: ...

    def close(self) -> None: ...


class Device(Protocol):
    place: torch.device
    facts: DeviceFacts
    scale: int
    """1 on a GPU. In simulation, a matrix is this many times smaller each way than the one that it
    stands for, so each byte of a tensor stands for `scale**2` bytes."""

    def multiply(
        self, precision: Precision, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor
    ) -> None:
        """Queue `a` times the transpose of `b`, written to `out`."""

    def pin(self, size_bytes: int) -> torch.Tensor:
        """Host memory that the device can copy to and from at full speed."""

    def share(self, size_bytes: int) -> tuple[torch.Tensor, str]:
        """New device memory, and the handle with which other workers open it."""

    def open_shared(self, handle: str) -> PeerMemory: ...

    def load_kernels(self, arena_bytes: int) -> Kernels:
        """Raises RuntimeError."""

    def freed(self, arena: torch.Tensor) -> AbstractContextManager[None]:
        """For work whose memory torch allocates. The arena's views work again afterwards."""

    def moved(self, size_bytes: int, path: TransferPath) -> None:
        """Note the traffic that has just been queued. A simulated device's clock advances only by
        this and by matmuls, so call it for all work that is timed."""

    def record_event(self) -> DeviceEvent: ...

    def copy_to_host_async(self, tensor: torch.Tensor) -> HostCopy: ...
