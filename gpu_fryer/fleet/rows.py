"""What the fleet view keeps of one node's run."""

from collections.abc import Hashable
from datetime import datetime
from typing import NamedTuple, Self

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from gpu_fryer.checks import FIGURES
from gpu_fryer.checks.node import part_needed
from gpu_fryer.evidence.digests import Case, pack
from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.records.base import Tagged
from gpu_fryer.records.codes import Code
from gpu_fryer.records.conclusions import Finding, concerning, status_of
from gpu_fryer.records.events import Run, Scope, Status, Workload
from gpu_fryer.verdict import node_faults
from gpu_fryer.verdict.judge import conclude
from gpu_fryer.verdict.reproduction import setup_options
from gpu_fryer.verdict.standing_faults import best_gbps, outcome_of, standing_after, widest

TFLOPS = "_tflops"
TEMPERATURE = "temp_celsius"
NETWORK = "network"


class GpuRow(Struct, kw_only=True, gc=False):
    gpu_idx: int
    name: str | None
    uuid: str | None
    pci_address: str | None
    serial: str | None = None
    status: Status
    vbios: str | None
    power_limit_w: int | None
    figures: dict[str, float]
    """The temperature, speeds and checks' figures that were measured. A speed's name
    starts with its precision."""
    workloads: tuple[Workload, ...]
    virtualization: str | None
    compared: bool = False
    """Whether its results were compared with those of another node."""

    @property
    def slot(self) -> str | None:
        """By address, so that a card's replacement takes its place. MIG slices share theirs."""
        return self.uuid if self.virtualization == "mig" else self.pci_address


class JobFacts(Struct, kw_only=True):
    id: str | None
    state: str
    reason: str | None
    exit_code: int | None
    signal: str | None
    log: str | None

    def __str__(self) -> str:
        status = self.signal if self.exit_code is None else f"exit code {self.exit_code}"
        state = f"{self.state} ({self.reason})" if self.reason else self.state
        return ", ".join(filter(None, [f"job {self.id}" if self.id else "", state, status]))


class SharedDigests(NamedTuple):
    """The first digests of the GPUs of one node that have the same ones."""

    kind: str
    """GPUs must agree if this is the same: the model, and all the software."""
    packed: bytes
    gpu_indices: list[int]


class Precedence(Struct, kw_only=True, gc=False):
    """What is compared with other runs, to supersede them or to vote. It is not printed."""

    scope: Scope
    needed: Scope
    """What a later run must cover."""
    bit_errors: tuple[str, ...]
    """The cards that had bit errors in this run."""
    to_be_replaced: bool
    of_the_host: bool
    """Whether the node check, or the site's description, failed it."""
    expect_gpus: int
    slurm_node: str | None
    state_dir: str | None
    burns: tuple[tuple[str | None, int], ...]
    """For each GPU, the first burn in its stored state, and how many came before this run."""
    digests: list[SharedDigests]
    missing_nodes: str
    """Those that did not take part in its network test, as a host list that may be cut off."""
    same_seed: bool
    setup_options: list[str]
    outvoted: dict[str | None, tuple[Case, str]] = {}
    """The cards that the fleet's vote has failed, with the right digest. No node stores that."""
    written: tuple[int, int] = (0, 0)
    """Its file's time in nanoseconds, and its place in that file."""


class NodeRow(Tagged, tag="node", kw_only=True):
    node: str
    status: Status = "inconclusive"
    findings: list[Finding] = []
    gpus: list[GpuRow] = []
    simulated: bool = False
    injected: list[str] = []
    driver_version: str | None = None
    started_at: str | None = None
    seconds: int = 0
    duration_s: int | None = None
    tested: list[str] = []
    """The checks and precisions."""
    memory_bytes: int = 0
    seed: int | None = None
    tflops_tolerance: float | None = None
    all_reduce_gbps: float | None = None
    """The bus bandwidth over all the nodes that passed `gpu-fryer network`, in GB/s."""
    record: str | None = None
    job: JobFacts | None = None
    last_lines: list[str] = []
    precedence: Precedence | UnsetType = UNSET

    def find(self, code: Code, message: str) -> Self:
        return self.add(Finding.of(code, message))

    def add(self, finding: Finding) -> Self:
        self.findings = sorted([finding, *self.findings], key=Finding.rank)
        self.status = status_of(self.findings)
        self.gpus = [
            replace(gpu, status=status_of(concerning(gpu.gpu_idx, self.findings)))
            if gpu.gpu_idx == finding.gpu_idx
            else gpu
            for gpu in self.gpus
        ]
        return self

    def shows(self, code: Code) -> bool:
        return any(finding.code is code for finding in self.findings)

    @property
    def is_drill(self) -> bool:
        return self.simulated or bool(self.injected)

    @property
    def started_s(self) -> float:
        try:
            return datetime.fromisoformat(self.started_at or "").timestamp()
        except ValueError:
            return 0

    @property
    def slots(self) -> set[str | None]:
        return {gpu.slot for gpu in self.gpus}

    def kind_of(self, gpu: GpuRow) -> Hashable:
        """Figures can be compared between nodes only if all of this is the same."""
        run = (self.simulated, self.duration_s, tuple(self.tested), len(self.gpus))
        return gpu.name, gpu.virtualization, gpu.workloads, run


def row_of(evidence: Evidence, node: str, record: str | None) -> NodeRow:
    """`node` is its name if the run does not give one."""
    verdict, run = conclude(evidence).verdict, evidence.run
    row = NodeRow(node=node, status=verdict.status, findings=verdict.findings, record=record)
    if run:
        row.node = run.slurm_node or run.host
        row.gpus = [_gpu_row(evidence.gpus[info.gpu_idx], info.status) for info in verdict.gpus]
        row.driver_version, row.seconds = evidence.driver_version, evidence.seconds
        row.simulated, row.injected = run.simulated, run.injected
        row.started_at, row.duration_s, row.seed = run.started_at, run.duration_s, run.seed
        setups = [gpu.setup for gpu in evidence.gpus.values() if gpu.setup]
        precisions = {load.precision for setup in setups for load in setup.loads if run.burn_s}
        row.tested, row.tflops_tolerance = [*run.checks, *sorted(precisions)], run.tflops_tolerance
        row.tested += [NETWORK] * bool(run.network)
        row.memory_bytes = min((setup.memory_bytes for setup in setups), default=0)
        if (last := evidence.network.all_reduce) and last.transfer.ending == "passed":
            row.all_reduce_gbps = round(last.transfer.bytes_per_s / 1e9, 3)
        row.precedence = _precedence(row, run, evidence)
    return row


def _precedence(row: NodeRow, run: Run, evidence: Evidence) -> Precedence:
    # A run that could not read a part of the host, or had no description, cannot see their faults.
    seen = [*evidence.node.parts_read, *["expect"] * bool(run.expect)]
    failed = [finding for finding in row.findings if finding.severity == "unhealthy"]
    of_the_host: list[str] = [part for f in failed for part in part_needed(f) if part in seen]
    of_the_host += ["expect"] * row.shows(Code.UNEXPECTED)
    needed = [
        Scope(
            tested=[*row.tested, *of_the_host],
            memory_bytes=row.memory_bytes,
            rail_bytes_per_s=evidence.network.faulty,
        )
    ]
    needed += [replace(f, peers=0) for f in node_faults.standing_after(failed, evidence).faults]
    bit_errors, to_be_replaced = [], False
    for gpu in evidence.gpus.values() if row.status == "unhealthy" else ():
        found = outcome_of(gpu, row.findings, evidence).faults
        left = standing_after(gpu, row.findings, evidence)
        # A later run has to cover the same slots, so it has the same peers and slices.
        needed += [replace(fault, peers=0, slice_uuid=None) for fault in (*found, *left.faults)]
        bit_errors += [gpu.info.uuid] if gpu.info.uuid and any(f.bit_errors for f in found) else []
        to_be_replaced |= left.must_be_replaced
    return Precedence(
        scope=Scope(
            tested=[*row.tested, *seen],
            memory_bytes=row.memory_bytes,
            load_s=evidence.load_s,
            tflops_tolerance=run.tflops_tolerance,
            min_tflops=run.min_tflops or 0,
            tolerate_software_throttling=run.tolerate_software_throttling,
            best_gbps=best_gbps(evidence.gpus.values()),
            rail_bytes_per_s=evidence.network.passed,
        ),
        needed=widest(needed),
        bit_errors=tuple(bit_errors),
        to_be_replaced=to_be_replaced,
        digests=_digests(row, run, evidence),
        same_seed=run.same_seed,
        setup_options=next((setup_options(g) for g in evidence.gpus.values() if g.setup), []),
        missing_nodes=evidence.network.missing.names if evidence.network.missing else "",
        of_the_host=bool(of_the_host),
        expect_gpus=run.expect_gpus or 0,
        slurm_node=run.slurm_node,
        state_dir=run.state_dir,
        burns=tuple(
            (last.counted_from or run.name, last.burns)
            if (last := gpu.last_burn)
            else (run.name, 0)
            for gpu in evidence.gpus.values()
        ),
    )


def _digests(row: NodeRow, run: Run, evidence: Evidence) -> list[SharedDigests]:
    """A GPU that is already known to compute wrongly has no vote."""
    odd = {finding.gpu_idx for finding in row.findings if finding.code is Code.ODD_RESULT}
    alike: dict[tuple[str, bytes], list[int]] = {}
    for gpu in evidence.gpus.values():
        if gpu.setup and gpu.setup.software and not (gpu.computed_wrongly or gpu.index in odd):
            software = (gpu.setup.software, evidence.driver_version, run.version, run.simulated)
            kind = repr((gpu.info.name, gpu.setup.sm_count, *software))
            alike.setdefault((kind, pack(gpu.first_digests)), []).append(gpu.index)
    return [SharedDigests(*key, indices) for key, indices in alike.items()]


def _gpu_row(gpu: GpuEvidence, status: Status) -> GpuRow:
    speeds, info = list(gpu.measured_speeds()), gpu.info
    figures = {speed.workload.precision + TFLOPS: round(speed.flops / 1e12, 1) for speed in speeds}
    if celsius := gpu.sensors.burn_temp_celsius.most:
        figures[TEMPERATURE] = celsius
    for check, figure in FIGURES:
        if (
            (bandwidth := gpu.bandwidths.get((check, figure.bandwidth)))
            and gpu.full_size
            and not gpu.shared_s
        ):
            figures[figure.key] = round(bandwidth.fastest_gbps, 1)
    return GpuRow(
        gpu_idx=info.index,
        name=info.name,
        uuid=info.uuid,
        pci_address=info.pci_address,
        serial=info.serial,
        status=status,
        vbios=info.vbios,
        power_limit_w=gpu.sensors.stats["power_limit_w"].least,
        figures=figures,
        workloads=tuple(speed.workload for speed in speeds),
        virtualization="mig" if info.mig_parent else info.virtualization,
    )
