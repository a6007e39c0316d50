"""The dispatcher, which adds each event to the evidence and passes it to every output."""

import time
from functools import partial

from gpu_fryer.errors import as_finding_error
from gpu_fryer.evidence.run import Evidence
from gpu_fryer.output import text
from gpu_fryer.output.sink import Sink, write_all
from gpu_fryer.processes.threads import WriterThread
from gpu_fryer.records.conclusions import Verdict
from gpu_fryer.records.events import Observation
from gpu_fryer.verdict.judge import conclude


class Dispatcher:
    def __init__(self, hold_warnings: bool = False) -> None:
        """Warnings are held until the end if the live screen would overwrite them."""
        self.sinks: list[Sink] = []
        self._warned: set[Sink] = set()
        self.evidence = Evidence()
        self._stderr = WriterThread(lambda error: None)
        self._held: list[str] | None = [] if hold_warnings else None

    @property
    def opened(self) -> bool:
        return self.evidence.run is not None

    def emit(self, event: Observation) -> None:
        self.evidence.add(event)
        self.show(event)

    def show(self, event: Observation) -> None:
        """For an event that is already in the evidence."""
        for sink in self.sinks:
            try:
                sink.notice(event, self.evidence)
            except Exception as error:
                self._warn_once(sink, error)

    def conclude(self) -> Verdict:
        conclusion = conclude(self.evidence)
        for sink in self.sinks:
            try:
                sink.conclude(conclusion, self.evidence)
            except Exception as error:
                self._warn_once(sink, error)
        return conclusion.verdict

    def _warn_once(self, sink: Sink, error: Exception) -> None:
        """A bug in one output must cost neither the others nor the exit code."""
        if sink not in self._warned:
            self._warned.add(sink)
            self.warn(f"{sink.what} is incomplete: {as_finding_error(error)}")

    def warn(self, message: str) -> None:
        if self._held is None:
            self._stderr.submit(
                partial(write_all, 2, text.encode([f"gpu-fryer: warning: {message}"]))
            )
        else:
            self._held.append(message)

    def close(self) -> None:
        began = time.monotonic()
        for sink in self.sinks:
            if not sink.close(max(began + sink.close_timeout_s - time.monotonic(), 0.1)):
                self.warn(f"{sink.what} is incomplete: writing to it blocks")
        held, self._held = self._held, None
        for message in held or []:
            self.warn(message)
        self._stderr.close(0.5)
