"""A run that the supervisor executes (a burn or a status check), and its concurrent tasks."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from typing import Any

from gpu_fryer.planning.settings import Settings
from gpu_fryer.processes.children import ProcessTable
from gpu_fryer.records.events import Observation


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

    @abstractmethod
    async def run(self) -> None: ...

    @abstractmethod
    async def cut_short(self) -> None:
        """Called, with run() cancelled, to gather what can still be had in a few seconds."""
