"""Taking unhealthy nodes out of service."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

from gpu_fryer.fleet.rows import NodeRow
from gpu_fryer.slurm import commands as slurm
from gpu_fryer.slurm.drain_policy import REASON_PREFIX, stays_drained
from gpu_fryer.sweep import outcome
from gpu_fryer.sweep.sweep_state import Job


def drain(rows: Sequence[NodeRow], jobs: Mapping[str, Job], say: Callable[[str], None]) -> None:
    """Once for each job, so that a node which was repaired and resumed stays in service."""
    nodes = cache(slurm.nodes)
    for row in rows:
        job, fault = jobs[row.node], outcome.fault_of(row)
        if not fault or not job.started:
            continue
        if row.is_drill:
            say(f"{row.node} is not drained, as this is a drill")
            continue
        try:
            if not job.drained and not (row.node in nodes() and stays_drained(nodes()[row.node])):
                slurm.drain(row.node, REASON_PREFIX + fault)
            job.drained = True
            say(f"{row.node} has been drained")
        except slurm.SlurmError as error:
            say(f"{row.node} could not be drained: {error}")
