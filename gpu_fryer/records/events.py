"""The event stream: what --json prints, what a record holds, and all that the verdict knows.

Stored records must keep opening, so a field that is added here needs a default.
"""

from collections.abc import Callable
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct, field

from gpu_fryer.records.base import PcieLink, Tagged
from gpu_fryer.records.codes import Code
from gpu_fryer.records.description import Description
from gpu_fryer.records.network_events import NetworkEvent, NetworkPlace
from gpu_fryer.records.node_events import HostEvent, KernelError

SCHEMA = 1
DEFAULT_TOLERANCE = 10.0

Status = Literal["healthy", "inconclusive", "unhealthy"]
Precision = Literal["bf16", "fp16", "fp8", "tf32", "fp32", "fp64", "int8"]
Check = Literal[
    "burn",
    "memory",
    "arithmetic",
    "host-link",
    "peer-link",
    "driver",
    "node",
    "fabric",
    "pulse",
    "march",
    "sm",
    "training",
]
# From most to least severe.
Throttle = Literal[
    "HW_THERMAL_SLOWDOWN", "HW_POWER_BRAKE_SLOWDOWN", "HW_SLOWDOWN", "SW_THERMAL_SLOWDOWN"
]
FabricState = Literal["up", "degraded", "down"]
WorkerState = Literal[
    "started", "ready", "finished", "stopped", "killed", "crashed", "hung", "failed"
]


class Run(Struct, kw_only=True):
    """What was asked for, as far as judging it depends on that."""

    schema: int = SCHEMA
    version: str
    host: str
    started_at: str
    duration_s: Annotated[int, Meta(ge=0)]
    """0 for `status` and `network`, which burn nothing."""
    checks: list[Check]
    named_checks: list[Check] = []
    """Those that `--checks` asked for, other than through `default`."""
    rounds: int = 1
    burn_s: float
    """The part of the duration that is kept for the burn."""
    seed: int
    same_seed: bool = False
    """Whether every case has that very seed, so that one case is repeated."""
    simulated: bool = False
    injected: list[str] = []
    tflops_tolerance: float = DEFAULT_TOLERANCE
    tolerate_software_throttling: bool = False
    min_tflops: float | None = None
    peer_to_peer_off: bool = False
    """Whether the environment keeps NCCL off the links between the GPUs."""
    record: str | None = None
    slurm_node: str | None = None
    """Slurm's name for the host, which can differ from its own."""
    uptime_s: int | None = None
    boot_id: str | None = None
    machine_id: str | None = None
    expect_gpus: int | None = None
    expect: Description | None = None
    network: NetworkPlace | None = None
    """Set for `gpu-fryer network`, which is like `status` with a test of the rails."""
    state_dir: str | None = None
    """Where it looked for standing faults, if it did."""
    node_options: list[str] = []
    """The options with which another command finds the same GPUs and state."""

    @property
    def name(self) -> str:
        return f"{self.started_at}, seed {self.seed}"

    def seed_of(self, number: int) -> int:
        """For the burn's turn or the round with this number."""
        return self.seed if self.same_seed else self.seed + number

    @property
    def stores_faults(self) -> bool:
        """`status` only reads them, and so does a drill on real GPUs."""
        return bool(self.state_dir and self.duration_s and (self.simulated or not self.injected))


class Gpu(Struct, kw_only=True):
    """A whole card or a MIG slice. Its identity is unknown if the driver would not give it."""

    index: int
    name: str | None = None
    uuid: str | None = None
    pci_address: str | None = None
    pci_device_id: str | None = None
    serial: str | None = None
    vbios: str | None = None
    part_number: str | None = None
    module_id: int | None = None
    """Its place on an HGX board or in a compute tray."""
    chassis_serial: str | None = None
    chassis_slot: int | None = None
    """Those of a rack-scale system, such as a GB200 NVL72."""
    mig_parent: str | None = None
    memory_bytes: int | None = None
    max_sm_clock_mhz: float | None = None
    default_power_limit_w: float | None = None
    max_celsius: int | None = None
    slowdown_celsius: int | None = None
    max_memory_celsius: int | None = None
    max_pcie: PcieLink | None = None
    """What GPU and slot allow. None if the GPU reaches the host in another way."""
    slot_known: bool = True
    """False if sysfs does not say how wide its slot is."""
    virtualization: Literal["passthrough", "vgpu"] | None = None
    minor: int | None = None
    """The N of its /dev/nvidiaN."""
    nvlinks_to: dict[str, int] = {}
    """How many NVLinks that are up lead to each PCI address, to a `switch`, or to `unknown`."""


class DetectedGpus(Tagged, tag="detected_gpus"):
    detected_gpus: list[Gpu]
    run: Run
    driver_version: str | None = None
    cards: list[str] | None = None
    """The UUID of every card that the driver lists, chosen or not, if all are known."""
    card_addresses: list[str | None] = []
    """Their PCI addresses, in the same order."""


class GpuMemory(Struct):
    gpu_idx: int
    memory_mb: int


class FeatureDetection(Tagged, tag="feature_detection"):
    bf16: bool
    fp8: bool
    fp32: bool
    fp16: bool
    gpu_memory_used: list[GpuMemory]


class Shape(Struct, frozen=True):
    """An m x k matrix times a k x n matrix."""

    m: int
    n: int
    k: int

    @property
    def flop(self) -> int:
        return 2 * self.m * self.n * self.k


class LoadFacts(Struct):
    precision: Precision
    shape: Shape
    shifted: bool


class Setup(Struct):
    """What a worker chose before the load."""

    memory_bytes: int
    sm_count: int
    loads: list[LoadFacts]
    software: str | None = None
    """GPUs of one model give the same bits only if this is the same."""


class Worker(Tagged, tag="worker"):
    gpu_idx: int
    pid: int
    state: WorkerState
    setup: Setup | None = None
    signal: str | None = None
    exit_code: int | None = None
    oom_kill: bool = False


class Work(Struct):
    """Finished matmuls, timed by the GPU's own clock.

    The fed part ran with more work always queued behind it, so the host did not affect its speed.
    """

    precision: Precision
    products: int = 0
    checked: int = 0
    wrong: int = 0
    flop: float = 0
    seconds: float = 0
    fed_flop: float = 0
    fed_s: float = 0

    def add(self, other: "Work") -> None:
        self.products += other.products
        self.checked += other.checked
        self.wrong += other.wrong
        self.flop += other.flop
        self.seconds += other.seconds
        self.fed_flop += other.fed_flop
        self.fed_s += other.fed_s


class Sensors(Struct, kw_only=True):
    """A sensor that gave no value is None."""

    temp_celsius: int | None = None
    memory_temp_celsius: int | None = None
    power_w: float | None = None
    power_limit_w: float | None = None
    sm_clock_mhz: float | None = None
    pcie_generation: int | None = None
    pcie_width: int | None = None
    throttled_s: dict[Throttle, float] | None = None
    throttle_unflagged: bool = False
    """Whether only the driver's time counters show that throttling, and no flag was seen."""


class SensorSpec(NamedTuple):
    combine: Callable[[list[float]], float]
    """How the readings of one second become one value."""
    title: str = ""
    """If it has one, the run keeps its statistics, and lists it as checked or unsupported."""


def _mean(values: list[float]) -> float:
    return round(sum(values) / len(values), 1)


SENSORS = {
    "temp_celsius": SensorSpec(max, "temperature"),
    "memory_temp_celsius": SensorSpec(max, "memory temperature"),
    "power_w": SensorSpec(_mean),
    "power_limit_w": SensorSpec(min, "power limit"),
    "sm_clock_mhz": SensorSpec(_mean),
    "pcie_generation": SensorSpec(max),
    "pcie_width": SensorSpec(max),
}


class Sample(Sensors, kw_only=True):
    """One GPU's second. The work is the burn's; `check` names another that had part of it."""

    gpu_idx: int
    nops: int = 0
    flops: int = 0
    throttle_reason: Throttle | None = None
    sensors_answered: bool = False
    shared: bool = False
    check: Check | None = None
    work: list[Work] = []


class HostSample(Struct):
    available_bytes: int
    own_bytes: int | None
    load_average: float


class Progress(Tagged, tag="progress"):
    second: int
    gpus: list[Sample]
    host: HostSample | None = None


class Idle(Tagged, tag="idle"):
    """The sensors of a burn that put no load on any GPU."""

    gpus: list[Sample]


class Digest(Tagged, tag="digest"):
    """The fingerprint of a seed's first result, which GPUs of one model must share."""

    gpu_idx: int
    precision: Precision
    shape: Shape
    seed: int
    digest: str
    check: Check
    sparse: bool
    parts: str = ""
    """For a result of many operators, four hex digits for each."""
    part_names: list[str] = []
    """Theirs. A worker gives them only once for each precision."""


class WrongResult(Tagged, tag="wrong_result"):
    """Without a column, the bits are those of the row's checksum, which did not read back."""

    gpu_idx: int
    precision: Precision
    seed: int
    against: Literal["first product", "host"]
    row: int
    column: int | None
    expected_bits: str
    actual_bits: str
    check: Check
    sparse: bool

    def __str__(self) -> str:
        data = f"sparse {self.precision}" if self.sparse else self.precision
        column = "checksum" if self.column is None else f"column {self.column}"
        return (
            f"{data}, seed {self.seed}, row {self.row}, {column}: expected {self.expected_bits} "
            f"(from the {self.against}), got {self.actual_bits}"
        )


class WrongBytes(Tagged, tag="wrong_bytes"):
    """A 64-bit word that did not read back, at an offset into what the check covers."""

    gpu_idx: int
    check: Check
    seed: int
    where: str
    offset: int
    expected_bits: str
    actual_bits: str

    def __str__(self) -> str:
        place = f"{self.where}, seed {self.seed}, offset {self.offset:#x}"
        return f"{place}: expected {self.expected_bits}, got {self.actual_bits}"


class WrongDigest(Tagged, tag="wrong_digest"):
    """Of several results of the same work, one that differs from the commonest."""

    gpu_idx: int
    check: Check
    seed: int
    where: str
    expected_bits: str
    actual_bits: str
    agreeing: int
    results: int

    @property
    def place(self) -> str:
        """The SM or the operator, as in "softmax" of "softmax (operator 31)"."""
        return self.where.partition(" (")[0]

    def __str__(self) -> str:
        others = f"{self.agreeing} of {self.results} results have {self.expected_bits}"
        return f"{self.where}, seed {self.seed}: its digest is {self.actual_bits}, and {others}"


Wrong = WrongResult | WrongBytes | WrongDigest
ErrorPattern = Literal["one word", "one bit", "one row", "scattered"]


class Bandwidth(Struct):
    """The peak is that of the fastest step, which a stall of the host cannot have slowed."""

    mean_bytes_per_s: float
    peak_bytes_per_s: float


class CheckResult(Tagged, tag="check"):
    """One completed run of a check on one GPU. `checked` and `wrong` count its own units."""

    gpu_idx: int
    check: Check
    rounds: int = 1
    seconds: float = 0
    checked: int = 0
    wrong: int = 0
    covered_bytes: int | None = None
    bandwidths: dict[str, Bandwidth] = {}
    modes: list[Precision] = []
    ranks: int | None = None
    unsupported: list[str] = []
    """The parts that this GPU lacks, or the check's own name if it does not apply at all."""
    not_run: str | None = None
    """Why it could not run, though the GPU may support it."""
    sms_reached: int | None = None
    error_pattern: ErrorPattern | None = None
    """What the wrong words have in common."""


class PeerLink(Tagged, tag="peer_link"):
    """The copies that one GPU made to another's memory and back, in one round."""

    gpu_idx: int
    partner_idx: int
    checked: int = 0
    wrong: int = 0
    first_wrong: str | None = None
    bandwidths: dict[str, Bandwidth] = {}
    """`write` and `read`."""
    trouble: Literal["refused", "failed", "hung"] | None = None
    """`refused` means that CUDA does not give this GPU access to the other's memory."""
    error: str | None = None


class DriverState(Tagged, tag="driver_state", kw_only=True):
    """Sent at the start and whenever it changes. Counts run from the driver's last load."""

    gpu_idx: int
    ecc_on: bool | None = None
    ecc_corrected: int | None = None
    ecc_uncorrected: int | None = None
    ecc_uncorrected_ever: int | None = None
    remapped_rows: int | None = None
    remap_pending: bool | None = None
    remap_failed: bool | None = None
    retired_pages: int | None = None
    retirement_pending: bool | None = None
    repair_pending: bool | None = None
    memory_unrepairable: bool | None = None
    sram_threshold_exceeded: bool | None = None
    recovery_action: str | None = None
    pcie_replays: int | None = None
    nvlinks_up: int | None = None
    nvlinks_down: int | None = None
    nvlink_errors: int | None = None
    nvlink_replays: int | None = None
    nvlink_recoveries: int | None = None
    nvlink_bad_packets: int | None = None
    nvlink_effective_errors: int | None = None
    nvlink_symbol_errors: int | None = None
    fabric: FabricState | None = None
    """None for a GPU that is not behind an NVSwitch, or is older than Hopper."""
    fabric_detail: str | None = None
    xids_watched: bool = False
    error: str | None = None
    """Why something that the card supports could not be read."""


class Xid(Tagged, tag="xid"):
    gpu_idx: int
    xid: int


class Scope(Struct, kw_only=True):
    """How hard a run tested a GPU, or how hard a pass must test it to clear a fault."""

    tested: list[str] = field(name="needs")
    """Checks and precisions."""
    memory_bytes: int
    load_s: int = 0
    peers: int = 0
    """Other GPUs of its model that were under load."""
    slice_uuid: str | None = None
    """The MIG slice, if it was not the whole card."""
    tflops_tolerance: float | None = None
    min_tflops: float = 0
    tolerate_software_throttling: bool | None = None
    """None, here and for the tolerance, allows any."""
    best_gbps: dict[str, float] = {}
    """Each check's bandwidth on the fastest GPU. A slow GPU shows only beside a fast one."""
    rail_bytes_per_s: dict[str, float] = {}
    """For `gpu-fryer network`: the rate of each rail that passed."""


class StandingFault(Scope, kw_only=True):
    """An unhealthy finding of an earlier run, with the scope of the pass that clears it."""

    code: str
    message: str
    run: str
    bit_errors: bool = False
    """Wrong bits or uncorrectable errors. In two runs, they stand until `gpu-fryer clear`."""
    of_the_node: bool = False


class Obstacle(Struct):
    """Why a burn could not work on a GPU."""

    code: str
    message: str


class LastBurn(Tagged, tag="last_burn"):
    gpu_idx: int
    status: Status
    age_s: int
    covered: list[str]
    record: str | None
    faults: list[StandingFault]
    bit_error_runs: list[str] = []
    """The card's last runs with bit errors since it was cleared, also if a pass followed."""
    obstacle: Obstacle | None = None
    burns: int = 0
    """How many the state directory has seen on the card. This orders runs without a clock."""
    counted_from: str | None = None
    """The first of those. It changes if the state is lost."""
    read_only: bool = False
    """Whether this user cannot change the state, and so can clear nothing."""
    counters: dict[str, int] = {}
    """The card's lifetime error counts at the end of that burn."""


class PastEvent(Struct):
    """A failed burn, or an operator's clearing."""

    at: str
    codes: list[str]
    cleared: str | None = None
    """By whom and why."""


class GpuPast(Tagged, tag="gpu_past"):
    """From its history, if it has ever failed."""

    gpu_idx: int
    runs: int
    failures: int
    latest: list[PastEvent]


class KnownNode(Tagged, tag="known_node", kw_only=True):
    """What earlier runs stored about the node itself."""

    faults: list[StandingFault] = []
    cards: dict[str, str] = {}
    """The UUID at each PCI address."""
    gpus_on_bus: list[str] = []
    active_ports: dict[str, float] = {}
    """Each with its highest rate."""
    unused_ports: list[str] = []
    """Those that were down when an operator cleared the node."""
    machine_id: str | None = None
    boot_id: str | None = None
    kernel_errors: list[KernelError] = []
    """The fatal ones of this boot, in case the kernel overwrites them."""
    cleared_errors: dict[str, int] = {}
    """For each kernel error's key, the time of the last line that a pass or an operator cleared."""
    read_only: bool = False


class Workload(Struct, frozen=True):
    """Speeds can be compared between runs only if all of this is the same."""

    precision: Precision
    shape: Shape
    duration_s: int
    power_limit_w: float | None


class Baseline(Tagged, tag="baseline"):
    """What a GPU usually reaches, by its history."""

    gpu_idx: int
    workload: Workload
    flops: float
    runs: int


class Incident(Tagged, tag="incident"):
    """What the supervisor or a rule saw on a GPU, or on the node if gpu_idx is None."""

    gpu_idx: int | None
    code: Code
    message: str
    check: Check | None = None


class FaultSeen(Tagged, tag="fault_seen"):
    """The rules have just come to this finding. Its place in the stream says how long that took."""

    gpu_idx: int | None
    code: Code


class Ended(Tagged, tag="ended"):
    """Nothing more will be observed. A stream without this line was cut off."""

    timestamp_s: float | None = None


Observation = (
    DetectedGpus
    | FeatureDetection
    | Worker
    | Progress
    | Idle
    | Digest
    | Wrong
    | CheckResult
    | PeerLink
    | DriverState
    | Xid
    | LastBurn
    | GpuPast
    | KnownNode
    | HostEvent
    | NetworkEvent
    | Baseline
    | Incident
    | FaultSeen
    | Ended
)
