"""`gpu-fryer status`: what the driver and the ledger know, with no load and no worker."""

from itertools import chain

from gpu_fryer.codes import Code
from gpu_fryer.events import Incident, Progress
from gpu_fryer.state.ledger import Ledger
from gpu_fryer.state.store import store_for
from gpu_fryer.supervision.job import Job
from gpu_fryer.supervision.panel import Panel
from gpu_fryer.supervision.recall import recall
from gpu_fryer.supervision.roster import call_roll


class Look(Job):
    async def run(self) -> None:
        roster = await call_roll(self._settings, self._emit, self._family)
        panel = Panel(roster, self._emit, self._chores)
        self._emit(Progress(1, await panel.sample_idle()))

        if not (store := store_for(self._settings.state_dir, self._settings.run)):
            message = "without HOME or XDG_STATE_HOME, the faults of earlier burns cannot be found"
            return self._emit(Incident(None, Code.NO_STATE_FOLDER, message))
        ledger = Ledger(store, self._settings.run.host)
        known = chain(ledger.last_burns(roster.gpus), ledger.gone(roster.cards, with_faults=True))
        if not await recall(known, self._emit):
            self._emit(Incident(None, Code.LAST_BURN_UNREADABLE, f"reading {store.folder} blocks"))
        return None

    async def cut_short(self) -> None:
        """There is no worker to wait for."""
