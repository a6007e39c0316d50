"""A GPU played by the CPU: real products of small matrices, on the clock of a modelled card."""

import time
from dataclasses import dataclass

import torch

from gpu_fryer.processes.protocol import SimulatedGpu, TransferPath
from gpu_fryer.records.events import Precision
from gpu_fryer_kernels.devices.base import DeviceEvent
from gpu_fryer_kernels.matmul.layout import TILE

# Against BF16, as measured on an H100.
_RELATIVE_SPEED: dict[Precision, float] = {
    "bf16": 1,
    "fp16": 0.98,
    "fp8": 1.93,
    "tf32": 0.53,
    "fp32": 0.075,
    "fp64": 0.076,
    "int8": 1.33,
}
# The model catches up after a stall this long, so that a noisy host does not change its speed.
_CATCH_UP_S = 1.0


@dataclass(frozen=True)
class SimulatedEvent:
    at: float

    def reached(self) -> bool:
        return time.monotonic() > self.at + _CATCH_UP_S

    def wait(self) -> None:
        time.sleep(max(self.at - time.monotonic(), 0))

    def seconds_since(self, earlier: DeviceEvent) -> float:
        assert isinstance(earlier, SimulatedEvent)
        return self.at - earlier.at


class SimulatedDevice:
    place = torch.device("cpu")
    scale = TILE

    def __init__(self, model: SimulatedGpu) -> None:
        self.facts = model.facts
        self._model = model
        self._busy_until = 0.0

    def multiply(
        self, precision: Precision, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor
    ) -> None:
        # A CPU library may sum a row in another order when it moves. With narrow operands that
        # shows too rarely for the test at start-up to see it, and in doubles it does not show.
        wide = out.dtype if a.itemsize > 2 else torch.float64
        out.copy_(a.to(wide) @ b.to(wide).t())
        flop = 2 * out.numel() * a.shape[1] * self.scale**3
        self._queue(flop / (self._model.bf16_flops * _RELATIVE_SPEED[precision]))

    def pin(self, size_bytes: int) -> torch.Tensor:
        return torch.zeros(size_bytes, dtype=torch.uint8)

    def moved(self, size_bytes: int, channel: TransferPath) -> None:
        self._queue(size_bytes / self._model.bytes_per_s[channel])

    def record_event(self) -> DeviceEvent:
        self._queue(0)
        return SimulatedEvent(self._busy_until)

    def _queue(self, seconds: float) -> None:
        now = time.monotonic()
        if now > self._busy_until + _CATCH_UP_S:
            self._busy_until = now
        self._busy_until += seconds
