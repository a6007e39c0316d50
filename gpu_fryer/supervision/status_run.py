"""`gpu-fryer status`: what the driver and the stored state say, with no load and no worker."""

from gpu_fryer.records.events import Progress
from gpu_fryer.supervision.monitors import Monitors
from gpu_fryer.supervision.run_body import RunBody


class StatusRun(RunBody):
    async def run(self) -> None:
        inventory, _ = await self._start()
        if inventory.gpus:
            samples = await Monitors(inventory, self._emit, self._tasks).sample_idle()
            self._emit(Progress(1, samples))

    async def cut_short(self) -> None:
        """There is no worker to wait for."""
