"""The record, written as the run goes. It is opened for the first event, so exit 2 leaves none."""

import threading
from functools import cache, partial

from gpu_fryer.evidence.run import Evidence
from gpu_fryer.output.sink import Sink, Warn, is_routine, write_all
from gpu_fryer.output.stdout import json_line, json_lines
from gpu_fryer.records.conclusions import Conclusion
from gpu_fryer.records.events import Ended, Observation
from gpu_fryer.state.record_files import RecordDestination, prune

_FIRST_WRITE_WAIT_S = 0.5


class RecordFile(Sink):
    def __init__(self, destination: RecordDestination, warn: Warn) -> None:
        super().__init__(f"the record {destination.path}", warn)
        self._destination, self._fd = destination, cache(destination.open)
        self._tried = threading.Event()
        self._written = False

    def _write(self, data: bytes) -> None:
        try:
            write_all(self._fd(), data)
            self._written = True
        except OSError:
            self._written = False
            raise
        finally:
            self._tried.set()

    def notice(self, event: Observation, evidence: Evidence) -> None:
        self.submit(partial(self._write, json_line(event)), is_routine(event))
        if evidence.run and isinstance(event, Ended):
            self._tried.wait(_FIRST_WRITE_WAIT_S)
            if not self._written:  # so that no summary names it
                evidence.run.record = None

    def conclude(self, conclusion: Conclusion, evidence: Evidence) -> None:
        self.submit(partial(self._write, json_lines(conclusion, evidence)))
        if evidence.run and not self._destination.given:
            directory = self._destination.path.parent
            self.submit(partial(prune, directory, evidence.run, evidence.cards or ()))
