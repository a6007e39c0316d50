"""What the parent and its children say to each other. None of this is stored."""

from typing import Literal

from msgspec import Struct

from gpu_fryer.records.base import Tagged
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import (
    Check,
    CheckResult,
    Digest,
    DriverState,
    Gpu,
    PeerLink,
    Precision,
    Sensors,
    Setup,
    Work,
    Wrong,
)
from gpu_fryer.records.network_events import Rail, Transfer
from gpu_fryer.records.node_events import HostEvent

# A check's name stands for a bit that is flipped in that check.
WorkerFault = Literal["bitflip", "kill", "hang", "slow", "slow-link", Check]
TransferPath = Literal["memory", "host", "peer", "fabric"]


class Failure(Tagged):
    """A child sends this before it exits on an error."""

    code: Code
    message: str


# To a poller, and its answers: Attach -> Driver, Card; then Read -> Reading, again and again.


class Attach(Tagged):
    card_index: int
    library: str | None  # None for a simulated card
    host_root: str


class Driver(Tagged):
    card_count: int
    version: str | None


class Card(Tagged):
    """A physical GPU. `slices` is None unless MIG is on; `gpu` is None if it is not ours to see."""

    gpu: Gpu | None
    capability: tuple[int, int] | None = None
    local_cpus: list[int] = []
    slices: list[Gpu] | None = None


class Read(Tagged):
    loaded: bool  # only a simulated card needs this
    with_state: bool


class Usage(Struct):
    processes: int | None = None
    used_bytes: int | None = None


class Reading(Sensors, kw_only=True, tag=True, tag_field="type"):
    """`throttled_s` covers `span_s`, the time since the last reading. `usage` is by UUID."""

    span_s: float = 0
    xids: list[int] = []
    state: DriverState | None = None
    usage: dict[str, Usage] = {}
    error: str | None = None  # why temperature or throttling could not be read
    fault: Code | None = None  # what the errors of this reading mean, if they go on
    lost: bool = False


class CudaOrder(Tagged):
    uuids: list[str]


# To the host's reader, again and again: ReadHost -> the events that have changed, Finished.


class ReadHost(Tagged):
    root: str
    with_counters: bool
    timeout_s: float


# With a worker: Hello; Open -> DeviceFacts; Prepare -> Ready; StartBurn, PauseBurn, InjectFault and
# RunCheck -> CheckStarted, CheckResult; Stop -> Finished.


class Hello(Tagged):
    pid: int


class DeviceFacts(Tagged):
    free_bytes: int
    unified: bool
    capability: tuple[int, int]
    sm_count: int


class SimulatedGpu(Struct):
    """The GPU that a simulated worker simulates."""

    facts: DeviceFacts
    bf16_flops: float
    bytes_per_s: dict[TransferPath, float]


class Open(Tagged):
    gpu: Gpu
    model: SimulatedGpu | None
    local_cpus: list[int]


class Prepare(Tagged):
    budget_bytes: int
    precisions: list[Precision]
    seed: int
    own_kernels: bool = False
    """Whether to load them now, before the run's clock starts."""


class Ready(Tagged):
    setup: Setup


class Heartbeat(Tagged):
    """A ready worker's heartbeat, while it has no burn work to report."""


class StartBurn(Tagged):
    """New operands from `seed`, in the precision whose turn it is."""

    number: int
    seed: int


class PauseBurn(Tagged):
    """No more burn until the next StartBurn."""


class RunCheck(Tagged):
    """Pause the burn and run a check. It does its whole test once, even if that takes longer."""

    check: Check
    seed: int
    seconds: float
    rank: int = 0
    ranks: int = 1
    rendezvous: str = ""
    same_seed: bool = False

    def case_seed(self, number: int) -> int:
        """A run with this seed and `same_seed` has only that case."""
        return self.seed if self.same_seed else (self.seed * 7919 + number) % 2**32


class CheckStarted(Tagged):
    check: Check


# Within a check of pairs: Window; CopyWith -> CopyStarted, PeerLink, again and again; EndCheck.


class Window(Tagged):
    """The handle of GPU memory that other workers can open, or else why there is none."""

    handle: str | None
    error: str | None = None


class CopyWith(Tagged):
    partner_idx: int
    handle: str
    seconds: float


class CopyStarted(Tagged):
    opened: bool
    """It is sent before the partner's window is opened, and again after."""


class EndCheck(Tagged):
    pass


class InjectFault(Tagged):
    fault: WorkerFault


class Worked(Tagged):
    work: Work


class Stop(Tagged):
    pass


class Finished(Tagged):
    """The last order has been carried out, and everything has been reported."""


# With one rank of a network test: Hello; OpenRank -> Finished; StartRank -> StoreKey both ways,
# RankDone.


class OpenRank(Tagged):
    gpu: Gpu | None
    """None in simulation."""
    rank: int
    ranks: int
    size_bytes: int
    seconds: float
    seed: int
    environment: dict[str, str]
    rail: Rail | None
    """The one whose counter is read."""
    host_root: str


class StartRank(Tagged):
    pass


class StoreKey(Tagged):
    key: str
    value: bytes


class RankDone(Tagged):
    transfer: Transfer


Message = (
    Failure
    | Attach
    | Driver
    | Card
    | Read
    | Reading
    | CudaOrder
    | ReadHost
    | HostEvent
    | Hello
    | Open
    | DeviceFacts
    | Prepare
    | Ready
    | Heartbeat
    | StartBurn
    | PauseBurn
    | RunCheck
    | CheckStarted
    | CheckResult
    | Window
    | CopyWith
    | CopyStarted
    | PeerLink
    | EndCheck
    | InjectFault
    | Worked
    | Digest
    | Wrong
    | OpenRank
    | StartRank
    | StoreKey
    | RankDone
    | Stop
    | Finished
)
