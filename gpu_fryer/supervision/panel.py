"""The sensors of a run's GPUs, taken together. MIG slices share their card's monitor."""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial

from msgspec.structs import replace

from gpu_fryer.errors import Obstacle
from gpu_fryer.events import Incident, Observation, Sample
from gpu_fryer.sensors.monitor import Monitor, Report
from gpu_fryer.supervision.chores import Chores
from gpu_fryer.supervision.roster import Roster
from gpu_fryer.verdict.limits import THROTTLED_S


class Panel:
    def __init__(self, roster: Roster, emit: Callable[[Observation], None], chores: Chores) -> None:
        self._roster, self._emit = roster, emit
        self.monitors = set(roster.monitors.values())
        for monitor in self.monitors:
            chores.start(monitor.watch(partial(self._report, monitor)))

    def _report(self, monitor: Monitor, event: Report) -> None:
        for gpu_idx, its_monitor in self._roster.monitors.items():
            if its_monitor is monitor:
                self._emit(replace(event, gpu_idx=gpu_idx))

    def take_samples(self) -> dict[int, Sample]:
        """The readings since the last call, for every GPU of the run."""
        by_card = {monitor: monitor.take_sample() for monitor in self.monitors}
        samples = {gpu.index: Sample(gpu_idx=gpu.index) for gpu in self._roster.gpus}
        for index, monitor in self._roster.monitors.items():
            samples[index] = replace(by_card[monitor], gpu_idx=index)
        return samples

    async def sample_idle(self) -> list[Sample]:
        """Only a GPU that shows a slowdown is watched for long enough to tell it from a blip."""
        await self.read_now(self.monitors)
        if throttled := [monitor for monitor in self.monitors if monitor.latest.throttled_s]:
            await asyncio.sleep(THROTTLED_S + 0.1)
            await self.read_now(throttled)
        return list(self.take_samples().values())

    async def read_now(self, monitors: Iterable[Monitor]) -> None:
        """Take a full reading of each, and report those that give none."""

        async def read(monitor: Monitor) -> None:
            try:
                await monitor.fresh_reading()
            except Obstacle as obstacle:
                if not monitor.failed:
                    self._report(monitor, Incident(-1, obstacle.code, str(obstacle)))

        await asyncio.gather(*map(read, monitors))
