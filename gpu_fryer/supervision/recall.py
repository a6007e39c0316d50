"""Reading what earlier runs stored, which may lie on a mount that no longer answers."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress

from gpu_fryer.codes import Code
from gpu_fryer.events import Incident, Observation
from gpu_fryer.processes.backstage import in_background
from gpu_fryer.settings import Settings
from gpu_fryer.state.history import History
from gpu_fryer.state.ledger import Ledger
from gpu_fryer.state.store import Store
from gpu_fryer.supervision.roster import Roster

_STATUS_WAIT_S, _BURN_WAIT_S = 1.5, 10.0


async def recall(settings: Settings, roster: Roster, emit: Callable[[Observation], None]) -> None:
    run, events = settings.run, list[Observation]()
    if settings.state_dir:
        store = Store(settings.state_dir, run.simulated)
        reading = asyncio.wrap_future(in_background(lambda: list(_read(store, settings, roster))))
        try:
            events = await asyncio.wait_for(
                reading, _BURN_WAIT_S if run.duration_s else _STATUS_WAIT_S
            )
        except TimeoutError:
            if run.state_dir:
                events = [
                    Incident(None, Code.LAST_BURN_UNREADABLE, f"reading {store.folder} blocks")
                ]
    elif not run.duration_s:
        message = "without HOME or XDG_STATE_HOME, the faults of earlier burns cannot be found"
        events = [Incident(None, Code.NO_STATE_FOLDER, message)]
    for event in events:
        emit(event)


def _read(store: Store, settings: Settings, roster: Roster) -> Iterator[Observation]:
    run, ledger = settings.run, Ledger(store, settings.run.host)
    try:
        with suppress(FileNotFoundError, NotADirectoryError):
            store.folder.stat()
    except OSError as error:
        if isinstance(error, PermissionError) and not settings.state_dir_named:
            # As in a container that has another user's HOME. This user stored nothing there.
            yield Incident(None, Code.NO_STATE_FOLDER, f"{store.folder} belongs to another user")
            return
    if run.state_dir:
        yield from ledger.last_burns(roster.gpus)
    if roster.cards is not None:
        yield from ledger.gone(roster.cards, with_faults=bool(run.state_dir))
    if run.duration_s:
        yield from History(store).baselines(roster.gpus, run.duration_s)
