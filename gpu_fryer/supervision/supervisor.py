"""A run from start to verdict. Whatever happens on the way, the stream gets its closing lines."""

import asyncio
import signal
import time
from typing import Any

from gpu_fryer.codes import Code
from gpu_fryer.conclusions import Verdict
from gpu_fryer.errors import BadCommand, Obstacle, as_obstacle
from gpu_fryer.events import DetectedGpus, Ended, Incident, Observation
from gpu_fryer.output.journal import Journal
from gpu_fryer.processes import STOP_SIGNALS
from gpu_fryer.processes.children import Family
from gpu_fryer.processes.clock import AwakeLoop
from gpu_fryer.settings import Settings
from gpu_fryer.supervision.chores import Chores
from gpu_fryer.supervision.fault_watch import FaultWatch
from gpu_fryer.supervision.job import Job


class Supervisor:
    def __init__(
        self, job: type[Job], settings: Settings, journal: Journal, loop: AwakeLoop
    ) -> None:
        self._settings, self._journal, self._loop = settings, journal, loop
        self._family, self._chores = Family(), Chores()
        self._job = job(settings, self._emit, self._family, self._chores)
        self._faults = FaultWatch() if settings.run.duration_s else None

    def _emit(self, event: Observation) -> None:
        self._journal.emit(event)
        for fault in self._faults.after(event, self._journal.evidence) if self._faults else ():
            self._journal.emit(fault)

    async def conduct(self) -> Verdict:
        """Raises BadCommand, before any event, if the command does not fit the node's GPUs."""
        self._listen_for_signals()
        halted = self._chores.halted
        try:
            endings: list[asyncio.Future[Any]] = [self._chores.start(self._job.run()), halted]
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            self._chores.cancel()
            if halted.done():
                await self._cut_short(halted.result())
            if self._loop.suspended_s:
                message = f"the run stood still for {self._loop.suspended_s:.0f} s"
                self._journal.emit(Incident(None, Code.SUSPENDED, message))
            self._journal.emit(Ended(round(time.time(), 3)))
            return self._journal.conclude()
        finally:
            if survivors := await self._family.end_all():
                pids = ", ".join(map(str, survivors))
                self._journal.warn(f"SIGKILL did not end process {pids}: stuck in the driver?")

    def _listen_for_signals(self) -> None:
        for number in STOP_SIGNALS:
            if number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN:
                continue  # nohup
            stop = Obstacle(Code.INTERRUPTED, f"the run was stopped by {number.name}")
            self._loop.add_signal_handler(number, self._chores.halt, stop)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])

    async def _cut_short(self, cause: Exception) -> None:
        if isinstance(cause, BadCommand):
            raise cause
        if not self._journal.opened:
            self._journal.emit(DetectedGpus([], self._settings.run))
        obstacle = as_obstacle(cause)
        self._journal.emit(Incident(None, obstacle.code, str(obstacle)))
        await self._job.cut_short()


def supervise(job: type[Job], settings: Settings, journal: Journal) -> Verdict:
    loop = AwakeLoop()

    async def conduct() -> Verdict:
        return await Supervisor(job, settings, journal, loop).conduct()

    try:
        return loop.run_until_complete(conduct())
    finally:
        journal.close()
