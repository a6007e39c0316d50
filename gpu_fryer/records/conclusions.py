"""The closing lines of the stream. They follow from the events, and add nothing to them."""

import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self, TypeVar, get_args

from msgspec import Struct

from gpu_fryer.records.base import Tagged
from gpu_fryer.records.codes import Code, Severity
from gpu_fryer.records.events import (
    SCHEMA,
    Check,
    CheckResult,
    DriverState,
    HostSample,
    Incident,
    LastBurn,
    Precision,
    Status,
)

EXIT_CODES: dict[Status, int] = {"healthy": 0, "unhealthy": 1, "inconclusive": 3}


class BurnResult(Struct, kw_only=True):
    gpu_idx: int
    flops_max: int | None
    flops_min: int | None
    temp_max: int | None
    temp_min: int | None
    throttling_hw: int | None
    throttling_thermal_sw: int | None
    throttling_thermal_hw: int | None


class GpuResult(Struct, kw_only=True):
    burn_result: BurnResult
    flops_avg: float | None
    flops_stddev: float | None
    flops_by_precision: dict[Precision, float]
    temp_avg: float | None
    memory_temp_max: int | None
    power_avg_w: float | None
    power_limit_w: float | None
    power_share: float | None
    sm_clock_avg_mhz: float | None
    memory_bytes: int | None
    products_checked: int
    products_wrong: int
    checks: dict[Check, CheckResult]
    memory_share: float | None
    driver_state: DriverState | None
    peer_gbps: dict[int, float] = {}
    """Copies from this GPU to each other one, by its index, in their slowest round."""


class Results(Tagged, tag="results"):
    gpus: list[GpuResult]
    seconds: int
    host: HostSample | None
    host_available_min_bytes: int | None


class Problem(Struct, frozen=True):
    gpu_idx: int | None
    reason: Code


class Problems(Tagged, tag="problems"):
    problems: list[Problem]


class Finding(Struct, kw_only=True):
    gpu_idx: int | None
    code: Code
    severity: Severity
    message: str
    action: str
    check: Check | None = None
    pci_address: str | None = None
    serial: str | None = None
    command: str | None = None
    """What clears the fault, if it stands after the run."""
    reproduce: str | None = None
    """For a wrong result, the command that repeats just that case."""

    @classmethod
    def of(cls, code: Code, message: str, gpu_idx: int | None = None) -> Self:
        return cls(
            gpu_idx=gpu_idx, code=code, severity=code.severity, message=message, action=code.action
        )

    def rank(self) -> tuple[int, int]:
        """For sorting, with the worst first."""
        return -get_args(Severity).index(self.severity), self.gpu_idx or 0


Found = TypeVar("Found", bound=Finding | Incident)


def status_of(found: Iterable[Finding | Incident]) -> Status:
    severities = {each.code.severity for each in found}
    if "unhealthy" in severities:
        return "unhealthy"
    return "inconclusive" if "inconclusive" in severities else "healthy"


def concerning(gpu_idx: int, found: Iterable[Found]) -> Iterator[Found]:
    """A run that went wrong leaves every GPU in doubt. A missing GPU is no fault of the others."""
    for each in found:
        of_the_run = each.gpu_idx is None and each.code.severity == "inconclusive"
        if of_the_run or each.gpu_idx == gpu_idx:
            yield each


class GpuVerdict(Struct, kw_only=True):
    gpu_idx: int
    uuid: str | None
    status: Status
    checked: list[str]
    unsupported: list[str]
    not_run: list[str]
    last_burn: LastBurn | None


class Verdict(Tagged, tag="verdict", kw_only=True):
    schema: int = SCHEMA
    status: Status
    simulated: bool
    injected: list[str]
    host: str | None
    gpus: list[GpuVerdict]
    findings: list[Finding]
    not_checked: dict[str, str] = {}
    """Each part of the node that could not be read, with why and how to allow it."""

    @property
    def skipped(self) -> bool:
        """Whether --skip-busy skipped the node, and it has no other problem."""
        return {f.code for f in self.findings if f.severity != "warning"} == {Code.NODE_BUSY}

    @property
    def exit_code(self) -> int:
        return os.EX_TEMPFAIL if self.skipped else EXIT_CODES[self.status]


class Conclusion(NamedTuple):
    results: Results
    problems: Problems
    verdict: Verdict
