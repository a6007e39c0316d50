"""What the load needs from a device. Work is queued, and finishes in order, some time later."""

from typing import Protocol

import torch

from gpu_fryer.processes.protocol import DeviceFacts, TransferPath
from gpu_fryer.records.events import Precision

DTYPES: dict[Precision, torch.dtype] = {
    "fp8": torch.float8_e4m3fn,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "tf32": torch.float32,
    "fp32": torch.float32,
    "fp64": torch.float64,
    "int8": torch.int8,
}


def result_dtype(precision: Precision) -> torch.dtype:
    """As wide as the accumulator. Rounding to the operands' width would hide most errors."""
    return {"fp64": torch.float64, "int8": torch.int32}.get(precision, torch.float32)


class DeviceEvent(Protocol):
    """A point in the device's queue."""

    def reached(self) -> bool: ...

    def wait(self) -> None: ...

    def seconds_since(self, earlier: "DeviceEvent") -> float:
        """By the device's own clock. Both events must have been reached."""


class Device(Protocol):
    place: torch.device
    facts: DeviceFacts
    scale: int
    """Real matrices are this many times smaller, each way, than the shapes they stand for."""

    def multiply(
        self, precision: Precision, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor
    ) -> None:
        """Queue `a` times the transpose of `b`, written to `out`."""

    def pin(self, size_bytes: int) -> torch.Tensor:
        """Host memory that the device can copy to and from at full speed."""

    def moved(self, size_bytes: int, channel: TransferPath) -> None:
        """Note the traffic that has just been queued. A simulated device paces itself by it."""

    def record_event(self) -> DeviceEvent: ...


def copy_to_host_async(tensor: torch.Tensor) -> torch.Tensor:
    """Queue a copy to the host, which holds its value once a later mark has been reached."""
    return tensor.to("cpu", non_blocking=True, copy=True)
