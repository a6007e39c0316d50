"""Each GPU's past runs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from statistics import median

import msgspec
from msgspec import Struct

from gpu_fryer.evidence import limits
from gpu_fryer.evidence.run import GpuEvidence, Measured
from gpu_fryer.records.codes import Code
from gpu_fryer.records.conclusions import Finding
from gpu_fryer.records.events import Baseline, Gpu, GpuPast, PastEvent, Status, Workload
from gpu_fryer.state.store import Store

MAX_POINTS = 1000
_PREFIX = "history-"
_MAX_PAST_EVENTS = 10
_FAULTS_OF_A_CARD = {code.value for code in Code if code.severity == "unhealthy"} - {
    *(Code.FAILED_EARLIER.value, Code.EARLIER_XID.value, Code.UNEXPECTED.value)
}


class HistoryEntry(Struct, kw_only=True):
    started_at: str
    seed: int
    host: str
    name: str | None
    status: Status
    codes: list[str]
    speeds: list[Measured]
    temp_max: int | None
    power_w: float | None

    @property
    def failed(self) -> bool:
        """Whether this run found a fault, and did not only repeat an earlier one."""
        return self.status == "unhealthy" and not _FAULTS_OF_A_CARD.isdisjoint(self.codes)


def history_entry_of(gpu: GpuEvidence, status: Status, findings: list[Finding]) -> HistoryEntry:
    of_the_run = [f for f in findings if f.gpu_idx is None and f.severity != "warning"]
    its_own = [f for f in findings if f.gpu_idx == gpu.index]
    return HistoryEntry(
        started_at=gpu.run.started_at,
        seed=gpu.run.seed,
        host=gpu.run.host,
        name=gpu.info.name,
        status=status,
        codes=[finding.code.value for finding in its_own + of_the_run],
        speeds=list(gpu.measured_speeds()),
        temp_max=gpu.sensors.stats["temp_celsius"].most,
        power_w=gpu.sensors.power_w.mean,
    )


def baselines(gpu_idx: int, points: Sequence[HistoryEntry], duration_s: int) -> Iterator[Baseline]:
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


class Clearing(msgspec.Struct, kw_only=True):
    """An operator's `gpu-fryer clear`."""

    at: str
    user: str
    reason: str
    codes: list[str]


class Past(msgspec.Struct, kw_only=True):
    schema: int = 1
    points: list[HistoryEntry]
    clears: list[Clearing] = []


class History:
    def __init__(self, store: Store) -> None:
        self._store = store

    def uuids(self) -> list[str]:
        return [name.removeprefix(_PREFIX) for name in self._store.names(_PREFIX)]

    def past(self, uuid: str) -> Past:
        return self._store.read(_PREFIX + uuid, Past) or Past(points=[])

    def _update(self, uuid: str, change: Callable[[Past], None]) -> None:
        def changed(old: Past | None, damaged: str | None) -> Past:
            change(past := old or Past(points=[]))
            return Past(points=past.points[-MAX_POINTS:], clears=past.clears[-MAX_POINTS:])

        self._store.update(_PREFIX + uuid, Past, changed)

    def enter(self, uuid: str, *new: HistoryEntry) -> None:
        """A run's entry replaces the one that it stored earlier."""
        runs = {(point.started_at, point.seed) for point in new}

        def change(past: Past) -> None:
            kept = [each for each in past.points if (each.started_at, each.seed) not in runs]
            past.points = [*kept, *new]

        self._update(uuid, change)

    def enter_clearing(self, uuid: str, clearing: Clearing) -> None:
        self._update(uuid, lambda past: past.clears.append(clearing))

    def failures(self, gpus: Sequence[Gpu]) -> Iterator[GpuPast]:
        for gpu in gpus:
            with suppress(OSError):
                past = self.past(gpu.uuid or "")
                if failed := [point for point in past.points if point.failed]:
                    events = [
                        *(PastEvent(point.started_at, point.codes) for point in failed),
                        *(PastEvent(c.at, c.codes, f"{c.user}: {c.reason}") for c in past.clears),
                    ]
                    latest = sorted(events, key=lambda event: event.at)[-_MAX_PAST_EVENTS:]
                    yield GpuPast(gpu.index, len(past.points), len(failed), latest)

    def baselines(self, gpus: Sequence[Gpu], duration_s: int) -> Iterator[Baseline]:
        for gpu in gpus:
            with suppress(OSError):  # entering this run in the file will give the warning
                yield from baselines(gpu.index, self.past(gpu.uuid or "").points, duration_s)
