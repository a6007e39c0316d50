"""The record, written as the run goes. It is opened for the first event, so exit 2 leaves none."""

from functools import cache, partial

from gpu_fryer.evidence.run import Evidence
from gpu_fryer.output.sink import Sink, Warn, is_routine, write_all
from gpu_fryer.output.stdout import json_line, json_lines
from gpu_fryer.records.conclusions import Conclusion
from gpu_fryer.records.events import Observation
from gpu_fryer.state.record_files import RecordDestination, prune


class RecordFile(Sink):
    def __init__(self, destination: RecordDestination, warn: Warn) -> None:
        super().__init__(f"the record {destination.path}", warn)
        self._destination, self._fd = destination, cache(destination.open)

    def _write(self, data: bytes) -> None:
        write_all(self._fd(), data)

    def notice(self, event: Observation, evidence: Evidence) -> None:
        self.submit(partial(self._write, json_line(event)), is_routine(event))

    def conclude(self, conclusion: Conclusion, evidence: Evidence) -> None:
        self.submit(partial(self._write, json_lines(conclusion, evidence)))
        if evidence.run and not self._destination.given:
            folder = self._destination.path.parent
            self.submit(partial(prune, folder, evidence.run, evidence.cards or ()))
