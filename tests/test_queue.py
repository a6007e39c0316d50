"""The sweep's queue over hours, against a model of Slurm with a clock of its own."""

from hypothesis import given
from hypothesis import strategies as st

from gpu_fryer.slurm.commands import Listing, Node, SlurmError
from gpu_fryer.sweep import queue
from gpu_fryer.sweep.sweep_state import Job, Request, State

POLL_S, BURN_S = 15, 600


def swept(states, cap, delay_s, opens_at_s=0, pending="PENDING"):
    """Returns the nodes that were burnt. A job on an idle node starts `delay_s` after it came."""
    nodes = {f"n{i}": Node(f"n{i}", ["p"], "", state, "") for i, state in enumerate(states)}
    request = Request(burn=[], duration_s=BURN_S, max_nodes=cap)
    state = State(name="s", user=0, request=request, jobs=[Job(node=name) for name in nodes])
    for now_s in range(1, 100_000, POLL_S):
        if not (live := [job for job in state.jobs if not job.over]):
            return {job.node for job in state.jobs if job.state == "COMPLETED"}
        for job in filter(lambda job: job.id, live):
            ran_s = now_s - max(job.submitted_s + delay_s, opens_at_s)
            started = ran_s >= 0 and nodes[job.node].is_free and not job.ending
            now = "RUNNING" if started else "CANCELLED" if job.ending else pending
            now = "COMPLETED" if started and ran_s > BURN_S else now
            queue.update(job, Listing("1", "", "", now, 0, started, None), False, POLL_S)
        queue.keep_waiting(state, any(job.started for job in live), POLL_S)
        for job in queue.overdue(state):
            job.ending, job.abandoned = "waited", not job.id
        for job in queue.to_withdraw(state, nodes, now_s):
            job.ending = "yields"
        for job in queue.in_line(state, nodes)[0]:
            job.id, job.state, job.submitted_s = "1", "PENDING", now_s
        assert sum(job.in_queue for job in state.jobs) <= cap
    raise AssertionError("it never ended")


@given(
    st.lists(st.sampled_from(["idle", "idle", "allocated", "down*"]), min_size=1, max_size=20),
    st.integers(1, 8),
    st.sampled_from([0, 30, 90, 200]),
    st.sampled_from([0, 600]),
)
def test_every_free_node_is_burnt_within_the_cap(states, cap, delay_s, opens_at_s):
    free = {f"n{i}" for i, state in enumerate(states) if state == "idle"}
    assert swept(states, cap, delay_s, opens_at_s) == free


def test_a_job_that_slurm_holds_for_ever_is_given_up():
    assert swept(["down"] * 3, 1, 0, pending="RESV_DEL_HOLD") == set()


def test_only_errors_that_may_pass_are_tried_again():
    policy = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"
    assert SlurmError(f"QOSMaxSubmitJobPerUserLimit {policy}").is_temporary
    assert SlurmError("Slurm backup controller in standby mode").is_temporary
    assert not SlurmError(f"QOSMaxWallDurationPerJobLimit {policy}").is_temporary


def test_a_wait_at_the_users_job_limit_counts_only_while_none_of_the_sweep_runs():
    jobs = [
        Job(node="n", state="PENDING", reason=r, waited_s=2000)
        for r in ("QOSMaxJobsPerUserLimit", "Resources")
    ]
    state = State(name="s", user=0, request=Request(burn=[], duration_s=10), jobs=jobs)
    queue.keep_waiting(state, moving=False, elapsed_s=1)
    assert queue.overdue(state) == jobs
    queue.keep_waiting(state, moving=True, elapsed_s=1)
    assert queue.overdue(state) == jobs[1:]
