"""A run that the supervisor executes (a burn, `status` or `network`), and its concurrent tasks."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from typing import Any

from gpu_fryer.errors import FindingError
from gpu_fryer.planning.settings import Settings
from gpu_fryer.processes.children import ProcessTable
from gpu_fryer.records.events import DetectedGpus, Incident, Observation
from gpu_fryer.sensors.host_monitor import HostMonitor
from gpu_fryer.supervision.inventory import Inventory, take_inventory
from gpu_fryer.supervision.stored_state import emit_stored_state

# A thread pool does not survive a fork, and a worker has no use for one.
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")


class RunTasks:
    def __init__(self) -> None:
        self.halted: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()
        self._tasks: list[asyncio.Task[None]] = []

    def halt(self, cause: Exception) -> None:
        if not self.halted.done():
            self.halted.set_result(cause)

    def start(
        self, work: Coroutine[Any, Any, None], survives_cancel: bool = False
    ) -> asyncio.Task[None]:
        """If it fails, the run is halted. cancel() leaves it running if `survives_cancel`."""
        task = asyncio.create_task(work)
        task.add_done_callback(self._halt_if_failed)
        if not survives_cancel:
            self._tasks.append(task)
        return task

    def _halt_if_failed(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            self.halt(error)

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()


class RunBody(ABC):
    def __init__(
        self,
        settings: Settings,
        emit: Callable[[Observation], None],
        processes: ProcessTable,
        tasks: RunTasks,
    ) -> None:
        self._settings, self._emit, self._processes, self._tasks = settings, emit, processes, tasks

    async def _start(self) -> tuple[Inventory, HostMonitor]:
        """Open the stream with the GPUs, the stored state and the host's hardware. The host can
        show why the driver does not start, so it is read in that case too."""
        settings, emit = self._settings, self._emit
        host = HostMonitor(settings, emit, self._processes)
        try:
            inventory = await take_inventory(settings, emit, self._processes)
        except FindingError as error:
            emit(DetectedGpus([], settings.run))
            emit(Incident(None, error.code, str(error)))
            inventory = Inventory()
        await asyncio.gather(emit_stored_state(settings, inventory, emit), host.read())
        return inventory, host

    @abstractmethod
    async def run(self) -> None: ...

    @abstractmethod
    async def cut_short(self) -> None:
        """Called, with run() cancelled, to gather what can still be had in a few seconds."""
