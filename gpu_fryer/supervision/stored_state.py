"""Reading what earlier runs stored, which may be on a mount that no longer answers."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import suppress

from gpu_fryer.planning.settings import Settings
from gpu_fryer.processes.threads import in_background
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import Incident, Observation
from gpu_fryer.state.history import History
from gpu_fryer.state.known_node import NodeState
from gpu_fryer.state.last_burns import LastBurns
from gpu_fryer.state.store import Store
from gpu_fryer.supervision.inventory import Inventory

_STATUS_WAIT_S, _BURN_WAIT_S = 1.5, 10.0


async def emit_stored_state(
    settings: Settings, inventory: Inventory, emit: Callable[[Observation], None]
) -> None:
    run, events = settings.run, list[Observation]()
    if settings.state_dir:
        store = Store(settings.state_dir, run.simulated)
        reading = asyncio.wrap_future(
            in_background(lambda: list(_read(store, settings, inventory)))
        )
        try:
            events = await asyncio.wait_for(
                reading, _BURN_WAIT_S if run.duration_s else _STATUS_WAIT_S
            )
        except TimeoutError:
            if run.state_dir:
                events = [
                    Incident(None, Code.LAST_BURN_UNREADABLE, f"reading {store.directory} blocks")
                ]
    elif not run.duration_s:
        message = "without HOME or XDG_STATE_HOME, the faults of earlier burns cannot be found"
        events = [Incident(None, Code.NO_STATE_FOLDER, message)]
    for event in events:
        emit(event)


def _read(store: Store, settings: Settings, inventory: Inventory) -> Iterator[Observation]:
    run, last_burns = settings.run, LastBurns(store, settings.run.host)
    try:
        with suppress(FileNotFoundError, NotADirectoryError):
            store.directory.stat()
    except OSError as error:
        if isinstance(error, PermissionError) and not settings.state_dir_named:
            # As in a container that has another user's HOME. This user stored nothing there.
            yield Incident(None, Code.NO_STATE_FOLDER, f"{store.directory} belongs to another user")
            return
    if run.state_dir:
        yield from last_burns.last_burns(inventory.gpus)
        yield from History(store).failures(inventory.gpus)
        try:
            yield from NodeState(store, run, inventory.cards).events()
        except OSError as error:
            yield Incident(None, Code.LAST_BURN_UNREADABLE, str(error))
    if inventory.cards is not None:
        yield from last_burns.gone(inventory.cards, with_faults=bool(run.state_dir))
    if run.duration_s:
        yield from History(store).baselines(inventory.gpus, run.duration_s)
