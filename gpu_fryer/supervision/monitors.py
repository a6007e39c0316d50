"""The sensors of a run's GPUs, taken together. MIG slices share their card's monitor."""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial

from msgspec.structs import replace

from gpu_fryer.errors import FindingError
from gpu_fryer.evidence.limits import THROTTLED_S
from gpu_fryer.records.events import Incident, Observation, Sample
from gpu_fryer.sensors.monitor import Monitor, Report
from gpu_fryer.supervision.inventory import Inventory
from gpu_fryer.supervision.run_body import RunTasks


class Monitors:
    def __init__(
        self, inventory: Inventory, emit: Callable[[Observation], None], tasks: RunTasks
    ) -> None:
        self._inventory, self._emit = inventory, emit
        self.monitors = set(inventory.monitors.values())
        for monitor in self.monitors:
            tasks.start(monitor.watch(partial(self._report, monitor)))

    def _report(self, monitor: Monitor, event: Report) -> None:
        for gpu_idx, its_monitor in self._inventory.monitors.items():
            if its_monitor is monitor:
                self._emit(replace(event, gpu_idx=gpu_idx))

    def take_samples(self) -> dict[int, Sample]:
        """The readings since the last call, for every GPU of the run."""
        by_card = {monitor: monitor.take_sample() for monitor in self.monitors}
        samples = {gpu.index: Sample(gpu_idx=gpu.index) for gpu in self._inventory.gpus}
        for index, monitor in self._inventory.monitors.items():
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
            except FindingError as error:
                if not monitor.failed:
                    self._report(monitor, Incident(-1, error.code, str(error)))

        await asyncio.gather(*map(read, monitors))
