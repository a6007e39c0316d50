"""Keeping a sweep's state in step with Slurm's queue."""

import time
from collections.abc import Callable, Mapping, Sequence

from gpu_fryer.slurm import commands as slurm
from gpu_fryer.slurm.commands import Node, SlurmError
from gpu_fryer.sweep import queue, submission
from gpu_fryer.sweep.directory import SweepDirectory
from gpu_fryer.sweep.sweep_state import REFUSED, UNSUBMITTED, Job

# Submissions break off after this long, so that what has started is seen.
_SUBMITTING_S = 5


class Tracker:
    """Each method may raise SlurmError, and may be called again."""

    def __init__(self, directory: SweepDirectory, save: Callable[[], None]) -> None:
        self._directory, self._state, self._save = directory, directory.state, save
        self._polled_at = time.monotonic()
        self.more_to_submit = False
        """Whether there is more to submit at once."""
        self.retry_cause: SlurmError | None = None
        """Why the last submission will have to be tried again."""

    def _live(self) -> list[Job]:
        return [job for job in self._state.jobs if not job.over]

    def poll(self) -> None:
        """One call, whatever the number of jobs."""
        if not (live := self._live()):
            return
        listings = slurm.jobs(self._state.user)
        by_id = {listing.id: listing for listing in listings}
        by_name = {(listing.name, listing.node): listing for listing in listings}
        logs = {path.name for path in self._directory.logs.iterdir()}
        elapsed_s, self._polled_at = time.monotonic() - self._polled_at, time.monotonic()
        for job in live:
            listing = by_id.get(job.id or "") or by_name.get((self._state.job_name(job), job.node))
            queue.update(job, listing, self._directory.log_of(job).name in logs, elapsed_s)
        moving = self.more_to_submit or any(job.started for job in live)
        queue.keep_waiting(self._state, moving, elapsed_s)
        self._save()

    def advance(self, interrupted: Callable[[], bool]) -> None:
        """After a poll: give up, withdraw and submit what is due."""
        state, overdue = self._state, queue.overdue(self._state)
        self.more_to_submit, self.retry_cause = False, None
        if not overdue and all(job.state != UNSUBMITTED for job in self._live()):
            return
        nodes = slurm.nodes()
        for job in overdue:
            job.ending, job.abandoned = "waited", job.state == UNSUBMITTED
            job.node_state = str(nodes[job.node]) if job.node in nodes else None
        for job in queue.to_withdraw(state, nodes, time.time()):
            job.ending = "yields"
        self._save()
        ending = [job for job in self._live() if job.ending]
        for pending in (True, False):
            ids = [job.id for job in ending if job.id and (job.state == "PENDING") == pending]
            slurm.cancel(ids, only_pending=pending)
        try:
            self._submit(queue.in_line(state, nodes)[0], nodes, interrupted)
        finally:
            self._save()

    def _submit(
        self, jobs: Sequence[Job], nodes: Mapping[str, Node], interrupted: Callable[[], bool]
    ) -> None:
        deadline = time.monotonic() + _SUBMITTING_S
        for job in jobs:
            if interrupted() or time.monotonic() > deadline:
                self.more_to_submit = True
                return
            if not (node := nodes.get(job.node)):
                job.state, job.reason = REFUSED, "Slurm has no such node in any partition"
                continue
            job.submitted_s = time.time()
            try:
                job.id = slurm.submit(
                    submission.options(self._directory, job, node),
                    submission.script(self._directory, job, node),
                )
                job.state, job.reason = "PENDING", None
            except SlurmError as error:
                job.reason = str(error)
                if error.is_temporary:
                    self.retry_cause = error  # the next poll shows whether it got through after all
                    return
                job.state = REFUSED

    def cancel(self) -> None:
        """Also by name, which finds a job that a launcher is submitting just now."""
        live = self._live()
        for job in live:
            job.ending = "cancelled"
        self._save()
        slurm.cancel([job.id for job in live if job.id], only_pending=False)
        slurm.cancel_named(set(map(self._state.job_name, live)))
        self.poll()
        for job in live:
            job.abandoned |= job.state == UNSUBMITTED
        self._save()
