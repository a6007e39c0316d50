"""The figures and settings that nodes are compared by."""

from collections.abc import Callable
from typing import NamedTuple

from gpu_fryer.checks import FIGURES
from gpu_fryer.evidence import limits
from gpu_fryer.fleet.rows import TEMPERATURE, TFLOPS, GpuRow, NodeRow


class Measure(NamedTuple):
    title: str
    unit: str
    shortfall: float = 0
    """How far below the fleet a node has to be, to stand out."""


_MEASURES = {
    TEMPERATURE: Measure("core temperature", "°C"),
    **{each.key: Measure(each.title, "GB/s", each.fleet_shortfall) for _, each in FIGURES},
}
SETTINGS: dict[str, Callable[[NodeRow, GpuRow], str | None]] = {
    "driver": lambda row, gpu: row.driver_version,
    "VBIOS": lambda row, gpu: gpu.vbios,
    "power limit": lambda row, gpu: f"{gpu.power_limit_w} W" if gpu.power_limit_w else None,
}


def measure(name: str) -> Measure:
    speed = Measure(name.removesuffix(TFLOPS), "TFLOPS", limits.FLEET_SPEED_SHARE)
    return _MEASURES.get(name, speed)
