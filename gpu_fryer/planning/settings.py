"""A run as the user asked for it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from gpu_fryer.network.placement import Placement
from gpu_fryer.planning.budget import MemoryRequest
from gpu_fryer.processes.protocol import WorkerFault
from gpu_fryer.records.events import Precision, Run

SensorFault = Literal["thermal", "power-brake", "low-clock", "lost", "silent", "ecc", "xid"]


@dataclass(frozen=True)
class Injection:
    gpu_idx: int
    fault: WorkerFault | SensorFault
    at_s: float

    def __str__(self) -> str:
        return f"{self.gpu_idx}:{self.fault}@{self.at_s:g}"


@dataclass(frozen=True, kw_only=True)
class Settings:
    run: Run
    gpus: list[str] | None
    expect_gpus: int | None
    nvml_lib_path: str | None
    simulate: int | None
    state_dir: Path | None
    state_dir_named: bool
    host_root: Path
    hardware_root: Path | None
    """The same, but None for a simulated run that was given none."""
    # These concern only a burn.
    precisions: Sequence[Precision] = ()
    allow_busy: bool = False
    skip_busy: bool = False
    memory: MemoryRequest = 0
    host_memory_bytes: int | None = None
    injections: Sequence[Injection] = ()
    # And these only `network`.
    placement: Placement = field(default_factory=Placement)
    rails: Sequence[str] = ()
    join_s: float = 0
