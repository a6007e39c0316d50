"""Following a sweep to its end: polling Slurm, reporting each node's result, and draining."""

import signal
import time
from collections.abc import Sequence

from gpu_fryer.fleet.rows import NodeRow
from gpu_fryer.fleet.view import Fleet, view
from gpu_fryer.processes import STOP_SIGNALS
from gpu_fryer.records.codes import Code
from gpu_fryer.slurm.commands import SlurmError
from gpu_fryer.sweep import draining, outcome
from gpu_fryer.sweep.directory import SweepDirectory
from gpu_fryer.sweep.progress import SweepProgress
from gpu_fryer.sweep.tracker import Tracker

# A short sweep polls often, and a long one less often, to save the controller's time.
_POLL_S = (1, 15)
_OUTAGE_S = 600
# Slurm gives a cancelled job 30 s by default.
_CANCELLING_S = 45
# How long NFS may hide what a node has written.
_LAG_S = 60


class Launcher:
    def __init__(
        self,
        directory: SweepDirectory,
        progress: SweepProgress,
        drain: bool = False,
        owner: bool = True,
    ) -> None:
        """Only the owner of the directory's lock writes its state."""
        self._directory, self._progress, self._drains, self._owner = (
            directory,
            progress,
            drain,
            owner,
        )
        self._jobs = {job.node: job for job in directory.state.jobs}
        self._tracker = Tracker(directory, self._save)
        self._rows: dict[str, NodeRow] = {}
        self._lagging_since: dict[str, float] = {}
        self._signals: list[int] = []
        self._noted: set[str] = set()

    def run(self) -> Fleet:
        """Ctrl-C cancels the jobs. Any other signal leaves them to the next launcher."""
        for number in STOP_SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGINT:
                signal.signal(number, lambda number, _: self._signals.append(number))
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        try:
            self._follow()
            if signal.SIGINT in self._signals or self._directory.cancelled.exists():
                self.cancel()
        except SlurmError as error:
            self._progress.note(f"Slurm does not answer: {error}")
        if left := sum(not job.over for job in self._jobs.values()):
            self._progress.note(
                f"{left} job(s) are left: run this again to follow them, or gpu-fryer cancel"
            )
        rest = [job for job in self._jobs.values() if job.node not in self._rows]
        fleet = view([*self._rows.values(), *outcome.rows_of(self._directory, rest)])
        self._drain(fleet.rows)
        return fleet

    def _interrupted(self) -> bool:
        return bool(self._signals) or self._directory.cancelled.exists()

    def _follow(self) -> None:
        began = answered = time.monotonic()
        while not self._interrupted():
            try:
                self._tracker.poll()
                self._tracker.advance(self._interrupted)
                answered = time.monotonic()
                if self._tracker.retry_cause:
                    self._note_once(f"trying again after: {self._tracker.retry_cause}")
            except SlurmError as error:
                if time.monotonic() - answered > _OUTAGE_S:
                    raise
                self._note_once(f"trying again after: {error}")
            self._collect()
            self._progress.progress(self._directory.state.jobs)
            if len(self._rows) == len(self._jobs):
                return
            shortest_s, longest_s = _POLL_S
            pause_s = min(max((time.monotonic() - began) / 30, shortest_s), longest_s)
            until = time.monotonic() + (0 if self._tracker.more_to_submit else pause_s)
            while time.monotonic() < until and not self._interrupted():
                time.sleep(0.1)

    def _collect(self) -> None:
        ended = [job for job in self._jobs.values() if job.over and job.node not in self._rows]
        for row in outcome.rows_of(self._directory, ended):
            job = self._jobs[row.node]
            gave_a_verdict = job.state == "COMPLETED" or job.wait_status in (1 << 8, 3 << 8)
            lagging = gave_a_verdict and row.shows(Code.CUT_OFF)
            now = time.monotonic()
            if lagging and now < self._lagging_since.setdefault(row.node, now) + _LAG_S:
                continue
            self._rows[row.node] = row
            self._progress.finished(row)
        self._drain([self._rows[job.node] for job in ended if job.node in self._rows])

    def cancel(self) -> bool:
        """Returns whether every job has gone. A further signal ends the wait for that."""
        signals = len(self._signals)
        try:
            self._tracker.poll()
            before: dict[str, list[str]] = {"running": [], "pending": [], "finished": []}
            for job in self._jobs.values():
                before[job.phase].append(job.node)
        finally:
            if not all(job.over for job in self._jobs.values()):
                self._directory.cancelled.touch()
        self._tracker.cancel()
        self._progress.cancelled(before)
        deadline = time.monotonic() + _CANCELLING_S
        while not all(job.over for job in self._jobs.values()):
            if time.monotonic() > deadline or len(self._signals) > signals:
                return False
            time.sleep(0.5)
            self._tracker.poll()
        return True

    def _drain(self, rows: Sequence[NodeRow]) -> None:
        if self._drains:
            draining.drain(rows, self._jobs, self._note_once)
            self._save()

    def _save(self) -> None:
        """The jobs go on without it, and the queue and the logs hold most of the same facts."""
        try:
            if self._owner:
                self._directory.save()
        except OSError as error:
            self._note_once(f"the sweep's state cannot be saved: {error.strerror}")

    def _note_once(self, message: str) -> None:
        if message not in self._noted:
            self._noted.add(message)
            self._progress.note(message)
