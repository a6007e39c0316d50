"""A sweep's progress: on stderr for people, and as JSON lines on stdout for programs."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

import msgspec

from gpu_fryer import hostlist
from gpu_fryer.fleet.rows import NodeRow
from gpu_fryer.output import text
from gpu_fryer.output.fleet.fleet_text import causes
from gpu_fryer.output.sink import write_all
from gpu_fryer.sweep.sweep_state import Job

_BAR_WIDTH = 24
_ERASE_LINE = b"\r\x1b[K"
_CANCELLED = {
    "running": "Cancelled while running",
    "pending": "Cancelled while pending",
    "finished": "Already finished",
}


class SweepProgress:
    def __init__(self, json: bool, redraws: bool, cancelled_fd: int = 2) -> None:
        self._json, self._redraws, self._cancelled_fd = json, redraws, cancelled_fd
        self._began = time.monotonic()
        self._counts: dict[str, int] = {}

    def _write(self, fd: int, data: bytes) -> None:
        with suppress(OSError):
            write_all(fd, data)

    def _line(self, words: str) -> None:
        self._write(2, _ERASE_LINE * self._redraws + text.encode([words]))

    def _event(self, kind: str, **fields: object) -> None:
        self._write(1, msgspec.json.encode({"type": kind, **fields}) + b"\n")

    def note(self, message: str) -> None:
        self._line(f"gpu-fryer: {message}")

    def progress(self, jobs: Sequence[Job]) -> None:
        phases: Counter[str] = Counter(job.phase for job in jobs)
        counts = {phase: phases[phase] for phase in ("finished", "running", "pending")}
        changed, self._counts = counts != self._counts, counts
        elapsed = timedelta(seconds=round(time.monotonic() - self._began))
        words = f"{elapsed}  " + ", ".join(f"{count} {phase}" for phase, count in counts.items())
        reasons = Counter(job.reason for job in jobs if job.state == "PENDING" and job.reason)
        words += "".join(f" ({text.printable(why)[:20]})" for why, _ in reasons.most_common(1))
        if self._json:
            if changed:
                self._event("sweep_progress", **counts)
        elif self._redraws:
            bar = "█" * (_BAR_WIDTH * phases["finished"] // len(jobs))
            self._write(2, _ERASE_LINE + f"{bar:░<{_BAR_WIDTH}} {words}".encode())
        elif changed:
            self._line(words)

    def finished(self, row: NodeRow) -> None:
        if self._json:
            self._event("sweep_node", node=row.node, status=row.status)
        elif row.findings or not self._redraws:
            self._line(f"{row.node}: {row.status}  {causes(row)}".rstrip())

    def cancelled(self, nodes: dict[str, list[str]]) -> None:
        if self._json:
            return self._event("cancelled", **nodes)
        self.close()
        said = (f"{_CANCELLED[p]}: {hostlist.fold(names)}" for p, names in nodes.items() if names)
        return self._write(self._cancelled_fd, text.encode(said))

    def close(self) -> None:
        self._write(2, _ERASE_LINE * self._redraws)


class OnlyNotes(SweepProgress):
    """For the jobs that follow the burns."""

    def progress(self, jobs: Sequence[Job]) -> None: ...

    def finished(self, row: NodeRow) -> None: ...
