"""Which jobs to submit, and which to give up, given what Slurm says."""

from collections.abc import Mapping

from gpu_fryer.slurm.commands import Listing, Node
from gpu_fryer.sweep.sweep_state import FORGOTTEN, UNSUBMITTED, Job, State

# A job completes when its epilog has run, or never if a process is stuck in the driver.
_COMPLETING_S = 300
# Slurm's own limits end these. Nothing of Slurm's ends a job that is pending, held or suspended.
_UNDER_WAY = ("RUNNING", "CONFIGURING", "COMPLETING")
_LIMITS = ("QOS", "Assoc", "Max")


def update(job: Job, listing: Listing | None, has_log: bool, elapsed_s: float) -> None:
    before, was_started = job.state, job.started
    job.started |= has_log or bool(listing and listing.started)
    if listing:
        job.id, job.state, job.wait_status = listing.id, listing.state, listing.wait_status
        # Cancelling a job can wipe the reason why it was pending.
        job.reason = listing.reason or (None if job.started else job.reason)
    elif job.id or has_log:
        job.state = FORGOTTEN
    if job.started and job.state != before:
        job.waited_s = 0
    elif job.state not in (UNSUBMITTED, "RUNNING"):
        job.waited_s = round(job.waited_s + elapsed_s, 1)

    if job.started and not was_started and job.ending != "cancelled":
        job.ending = None  # it started before Slurm got the cancellation
    elif job.ending == "yields" and job.over:
        job.attempt, job.id, job.state, job.ending = job.attempt + 1, None, UNSUBMITTED, None
    job.abandoned |= job.state == "COMPLETING" and job.waited_s > _COMPLETING_S


def keep_waiting(state: State, moving: bool, elapsed_s: float) -> None:
    """Time spent in line behind the sweep's own burns does not count towards the wait limit."""
    for job in state.jobs:
        at_the_users_limit = job.state == "PENDING" and (job.reason or "").startswith(_LIMITS)
        if moving and (at_the_users_limit or job.state == UNSUBMITTED):
            job.waited_s = 0
        elif job.state == UNSUBMITTED and not job.over:
            job.waited_s = round(job.waited_s + elapsed_s, 1)


def overdue(state: State) -> list[Job]:
    waiting = (job for job in state.jobs if not job.over and job.state not in _UNDER_WAY)
    return [job for job in waiting if job.waited_s > state.request.wait_s]


def _unsubmitted(state: State) -> list[Job]:
    return [job for job in state.jobs if job.state == UNSUBMITTED and not job.over]


def _free(job: Job, nodes: Mapping[str, Node]) -> bool:
    return job.node in nodes and nodes[job.node].is_free


def in_line(state: State, nodes: Mapping[str, Node]) -> tuple[list[Job], list[Job]]:
    """The jobs to submit now, and the rest. Free nodes go first, and take turns.

    A pending job could start at any moment, so it counts against the cap.
    """
    line = sorted(_unsubmitted(state), key=lambda job: (not _free(job, nodes), job.submitted_s))
    room = (state.request.max_nodes or len(state.jobs)) - sum(job.in_queue for job in state.jobs)
    return line[: max(room, 0)], line[max(room, 0) :]


def to_withdraw(state: State, nodes: Mapping[str, Node], now_s: float) -> list[Job]:
    """Pending jobs that should give their place under the cap to a free node."""
    wanted = sum(_free(job, nodes) for job in in_line(state, nodes)[1])
    pending = [job for job in state.jobs if job.state == "PENDING" and not job.ending]
    blocked = [job for job in pending if not _free(job, nodes)]
    stale = [j for j in pending if _free(j, nodes) and now_s - j.submitted_s > state.turn_s]
    if stale and wanted > len(blocked):
        state.turn_s *= 2  # it may be that Slurm is just slow to start any job
    return (blocked + stale)[:wanted]
