"""`gpu-fryer status`: what the driver and the ledger know, with no load and no worker."""

from gpu_fryer.events import Progress
from gpu_fryer.supervision.job import Job
from gpu_fryer.supervision.panel import Panel
from gpu_fryer.supervision.recall import recall
from gpu_fryer.supervision.roster import call_roll


class Look(Job):
    async def run(self) -> None:
        roster = await call_roll(self._settings, self._emit, self._family)
        panel = Panel(roster, self._emit, self._chores)
        self._emit(Progress(1, await panel.sample_idle()))
        await recall(self._settings, roster, self._emit)

    async def cut_short(self) -> None:
        """There is no worker to wait for."""
