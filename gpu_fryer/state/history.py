"""Each GPU's past runs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import msgspec

from gpu_fryer.events import Baseline, Gpu
from gpu_fryer.state.store import Store
from gpu_fryer.verdict.history import Point, baselines

MAX_POINTS = 1000
_PREFIX = "history-"


class Clearing(msgspec.Struct, kw_only=True):
    """An operator's `gpu-fryer clear`."""

    at: str
    user: str
    reason: str
    codes: list[str]


class Past(msgspec.Struct, kw_only=True):
    schema: int = 1
    points: list[Point]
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

    def enter(self, uuid: str, *new: Point) -> None:
        """A run's later word replaces its earlier one."""
        runs = {(point.started_at, point.seed) for point in new}

        def change(past: Past) -> None:
            kept = [each for each in past.points if (each.started_at, each.seed) not in runs]
            past.points = [*kept, *new]

        self._update(uuid, change)

    def enter_clearing(self, uuid: str, clearing: Clearing) -> None:
        self._update(uuid, lambda past: past.clears.append(clearing))

    def baselines(self, gpus: Sequence[Gpu], duration_s: int) -> Iterator[Baseline]:
        for gpu in gpus:
            with suppress(OSError):  # entering this run in the file will give the warning
                yield from baselines(gpu.index, self.past(gpu.uuid or "").points, duration_s)
