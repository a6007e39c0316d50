"""A GPU's runs as points in its history, and the baselines that they set. Pure.

Points are stored: a field that is added needs a default.
"""

from collections.abc import Iterator, Sequence
from statistics import median

from msgspec import Struct

from gpu_fryer.codes import Code
from gpu_fryer.conclusions import Finding
from gpu_fryer.events import Baseline, Status, Workload
from gpu_fryer.verdict import limits
from gpu_fryer.verdict.evidence import GpuEvidence


class Measured(Struct):
    workload: Workload
    flops: float


class Point(Struct, kw_only=True):
    started_at: str
    seed: int
    host: str
    name: str | None
    status: Status
    codes: list[str]
    speeds: list[Measured]
    temp_max: int | None
    power_w: float | None


def speeds_of(seen: GpuEvidence) -> list[Measured]:
    """From the seconds that were the GPU's own, so that a busy host does not pass for drift."""
    speeds = []
    for load in seen.setup.loads if seen.setup else []:
        trend = seen.trends.get(load.precision)
        if trend and trend.whole.own.seconds >= limits.MIN_SPEED_S:
            limit_w = trend.whole.power_limit_w
            workload = Workload(
                load.precision, load.shape, seen.run.duration_s, limit_w and round(limit_w)
            )
            speeds.append(Measured(workload, trend.whole.own.flops))
    return speeds


def point_of(seen: GpuEvidence, status: Status, findings: list[Finding]) -> Point:
    of_the_run = [f for f in findings if f.gpu_idx is None and f.severity != "warning"]
    its_own = [f for f in findings if f.gpu_idx == seen.gpu.index]
    return Point(
        started_at=seen.run.started_at,
        seed=seen.run.seed,
        host=seen.run.host,
        name=seen.gpu.name,
        status=status,
        codes=[finding.code.value for finding in its_own + of_the_run],
        speeds=speeds_of(seen),
        temp_max=seen.sensors.temp_celsius.most,
        power_w=seen.sensors.power_w.mean,
    )


def baselines(gpu_idx: int, points: Sequence[Point], duration_s: int) -> Iterator[Baseline]:
    """The median of its healthy runs. Those that had drifted would drag it after them."""
    past: dict[Workload, list[float]] = {}
    for point in points:
        sound = point.status == "healthy" and Code.DRIFTED.value not in point.codes
        for speed in point.speeds:
            if sound and speed.workload.duration_s == duration_s:
                past.setdefault(speed.workload, []).append(speed.flops)
    for workload, speeds in past.items():
        if len(speeds) >= limits.MIN_BASELINE_RUNS:
            yield Baseline(gpu_idx, workload, median(speeds), len(speeds))
