"""All that a sweep knows. It is a stored record: a field that is added needs a default."""

from typing import Literal

from msgspec import Struct

from gpu_fryer.records.description import Description

SCHEMA = 1
# States of our own: not in the queue yet, turned down by sbatch, and no longer listed by Slurm.
UNSUBMITTED, REFUSED, FORGOTTEN = "UNSUBMITTED", "REFUSED", "FORGOTTEN"
_FINAL = {
    *(REFUSED, FORGOTTEN, "COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY"),
    *("NODE_FAIL", "BOOT_FAIL", "DEADLINE", "PREEMPTED", "REVOKED"),
}


class Request(Struct, kw_only=True):
    burn: list[str]
    duration_s: int
    simulated: bool = False
    expects_gpus: bool = False
    """Whether the burn's own options say how many."""
    environment: dict[str, str] = {}
    """The burn's options that were set there, which a later launcher's must not change."""
    paths: dict[str, str] = {}
    """By option, what the burn writes to besides its record. An image needs these mounted."""
    seed: int | None = None
    """The same on all nodes, so that their results can be compared."""
    expect: Description | None = None
    node_options: list[str] = []
    """Those of the burn's options that find the node's GPUs and state."""
    network: bool = False
    """Whether the nodes that pass then test their rails."""
    rails: list[str] = []
    subcommand: str | None = None
    """For jobs that run another command than the burn."""
    partition: str | None = None
    reservation: str | None = None
    account: str | None = None
    time: str | None = None
    sbatch_options: list[str] = []
    image: str | None = None
    srun_options: list[str] = []
    command: str | None = None
    """Already quoted for the shell."""
    max_nodes: int | None = None
    wait_s: float = 1800


class Job(Struct, kw_only=True, omit_defaults=True):
    node: str
    attempt: int = 1
    id: str | None = None
    state: str = UNSUBMITTED
    reason: str | None = None
    wait_status: int = 0
    started: bool = False
    submitted_s: float = 0
    waited_s: float = 0
    """To start, or in its present state. It counts only while a launcher watches."""
    ending: Literal["yields", "waited", "cancelled"] | None = None
    """Why we have told Slurm to cancel it."""
    abandoned: bool = False
    node_state: str | None = None
    earlier_fault: str | None = None
    drained: bool = False
    accepted: bool = False
    """Whether `accept` has cleared the node's standing faults."""

    @property
    def over(self) -> bool:
        return self.state in _FINAL or self.abandoned

    @property
    def in_queue(self) -> bool:
        return self.state != UNSUBMITTED and not self.over

    @property
    def phase(self) -> Literal["finished", "running", "pending"]:
        return "finished" if self.over else "running" if self.started else "pending"


class State(Struct, kw_only=True):
    schema: int = SCHEMA
    name: str
    user: int
    request: Request
    jobs: list[Job]
    turn_s: float = 45
    """How long a free node's job may keep a place under the cap without starting. At first this
    is a little longer than the backfill scheduler's default interval."""

    def job_name(self, job: Job) -> str:
        """With its node, this finds a job whose id was lost with a launcher."""
        return f"{self.name}-{job.attempt}"
