"""The base of every output. It works on a thread of its own, and cannot stop the run."""

import os
import select
from collections.abc import Callable
from functools import partial
from pathlib import Path

from gpu_fryer.evidence.run import Evidence
from gpu_fryer.files import require_writable
from gpu_fryer.processes.threads import WriterThread
from gpu_fryer.records.conclusions import Conclusion
from gpu_fryer.records.events import Digest, Observation, Progress

Warn = Callable[[str], None]


class Sink(WriterThread):
    close_timeout_s = 3.0
    """How long after the verdict it may still take."""

    def __init__(self, what: str, warn: Warn) -> None:
        super().__init__(lambda error: warn(f"{what} cannot be written: {error}"))
        self.what = what

    def notice(self, event: Observation, evidence: Evidence) -> None:
        """The evidence already includes the event."""

    def conclude(self, conclusion: Conclusion, evidence: Evidence) -> None:
        """Nothing is added to the evidence after this, so it may be read from the thread."""


class FileSink(Sink):
    """It writes one file, whole. A skipped run leaves the last real result there."""

    def __init__(self, what: str, path: Path, warn: Warn) -> None:
        super().__init__(f"{what} {path}", warn)
        self.path = path
        self.submit(partial(require_writable, path))

    def conclude(self, conclusion: Conclusion, evidence: Evidence) -> None:
        if not conclusion.verdict.skipped:
            self.submit(partial(self.write, conclusion, evidence))

    def write(self, conclusion: Conclusion, evidence: Evidence) -> None:
        raise NotImplementedError


def is_routine(event: Observation) -> bool:
    return isinstance(event, Progress | Digest)


def write_all(fd: int, data: bytes) -> None:
    while data:
        select.select([], [fd], [])  # a launcher may have made its pipe non-blocking
        data = data[os.write(fd, data) :]
