"""A run from start to verdict. Whatever happens on the way, the stream gets its closing lines."""

import asyncio
import signal
import time
from typing import Any

from gpu_fryer.errors import BadCommand, FindingError, as_finding_error
from gpu_fryer.output.dispatcher import Dispatcher
from gpu_fryer.planning.settings import Settings
from gpu_fryer.processes import STOP_SIGNALS
from gpu_fryer.processes.children import ProcessTable
from gpu_fryer.processes.clock import SuspendAwareLoop
from gpu_fryer.records.codes import Code
from gpu_fryer.records.conclusions import Verdict
from gpu_fryer.records.events import DetectedGpus, Ended, Incident, Observation
from gpu_fryer.supervision.run_body import RunBody, RunTasks
from gpu_fryer.verdict.fault_watch import FaultWatch


class Supervisor:
    def __init__(
        self, job: type[RunBody], settings: Settings, dispatcher: Dispatcher, loop: SuspendAwareLoop
    ) -> None:
        self._settings, self._dispatcher, self._loop = settings, dispatcher, loop
        self._processes, self._tasks = ProcessTable(), RunTasks()
        self._job = job(settings, self._emit, self._processes, self._tasks)
        self._faults = FaultWatch() if settings.run.duration_s else None

    def _emit(self, event: Observation) -> None:
        self._dispatcher.emit(event)
        for fault in self._faults.after(event, self._dispatcher.evidence) if self._faults else ():
            self._dispatcher.emit(fault)

    async def run(self) -> Verdict:
        """Raises BadCommand, before any event, if the command does not fit the node's GPUs."""
        self._listen_for_signals()
        halted = self._tasks.halted
        try:
            endings: list[asyncio.Future[Any]] = [self._tasks.start(self._job.run()), halted]
            await asyncio.wait(endings, return_when=asyncio.FIRST_COMPLETED)
            self._tasks.cancel()
            if halted.done():
                await self._cut_short(halted.result())
            if self._loop.suspended_s:
                message = f"the run was suspended for {self._loop.suspended_s:.0f} s"
                self._dispatcher.emit(Incident(None, Code.SUSPENDED, message))
            self._dispatcher.emit(Ended(round(time.time(), 3)))
            return self._dispatcher.conclude()
        finally:
            if survivors := await self._processes.end_all():
                pids = ", ".join(map(str, survivors))
                self._dispatcher.warn(f"SIGKILL did not end process {pids}: stuck in the driver?")

    def _listen_for_signals(self) -> None:
        for number in STOP_SIGNALS:
            if number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN:
                continue  # nohup
            stop = FindingError(Code.INTERRUPTED, f"the run was stopped by {number.name}")
            self._loop.add_signal_handler(number, self._tasks.halt, stop)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])

    async def _cut_short(self, cause: Exception) -> None:
        if isinstance(cause, BadCommand):
            raise cause
        if not self._dispatcher.opened:
            self._dispatcher.emit(DetectedGpus([], self._settings.run))
        error = as_finding_error(cause)
        self._dispatcher.emit(Incident(None, error.code, str(error)))
        await self._job.cut_short()


def supervise(job: type[RunBody], settings: Settings, dispatcher: Dispatcher) -> Verdict:
    loop = SuspendAwareLoop()

    async def run() -> Verdict:
        return await Supervisor(job, settings, dispatcher, loop).run()

    try:
        return loop.run_until_complete(run())
    finally:
        dispatcher.close()
