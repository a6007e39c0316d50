"""The evidence: all that the rules need to know about a run, added one event at a time."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import count, zip_longest

from msgspec import Struct
from msgspec.structs import replace

from gpu_fryer.evidence import limits
from gpu_fryer.evidence.bandwidth_tally import BandwidthTally
from gpu_fryer.evidence.digests import DigestVote
from gpu_fryer.evidence.driver_tally import DriverTally
from gpu_fryer.evidence.network_tally import NetworkTally
from gpu_fryer.evidence.node_tally import NodeTally
from gpu_fryer.evidence.peer_tally import PeerTally
from gpu_fryer.evidence.sensor_tally import SensorTally
from gpu_fryer.evidence.speed_tally import Speed, SpeedTally, compare_stretches
from gpu_fryer.evidence.tallies import RunningStats, WorstWindow
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import (
    Baseline,
    Check,
    CheckResult,
    DetectedGpus,
    Digest,
    DriverState,
    Ended,
    FaultSeen,
    Gpu,
    GpuPast,
    HostSample,
    Idle,
    Incident,
    KnownNode,
    LastBurn,
    Observation,
    PeerLink,
    Precision,
    Progress,
    Run,
    Sample,
    Setup,
    Worker,
    Workload,
    Wrong,
    WrongBytes,
    WrongDigest,
    WrongResult,
    Xid,
)
from gpu_fryer.records.network_events import NetworkEvent
from gpu_fryer.records.node_events import HostEvent, sysfs_address

_MAX_PLACES = 256
_MAX_INCIDENTS_OF_A_KIND = 4


class Measured(Struct):
    workload: Workload
    flops: float


class GpuEvidence:
    def __init__(self, info: Gpu, run: Run) -> None:
        self.address = sysfs_address(info.pci_address)
        self.info, self.index, self.run = info, info.index, run
        self.setup: Setup | None = None
        self.ready_at_s: int | None = None
        self.worker_finished = False
        self.crashes = 0
        self.last_burn: LastBurn | None = None
        self.past: GpuPast | None = None
        self.sensors, self.driver = SensorTally(info, run.duration_s), DriverTally()
        self.checks: dict[Check, CheckResult] = {}
        self.first_wrong: dict[Check, Wrong] = {}
        self.wrong_digests: dict[tuple[Check, str], WrongDigest] = {}
        """The first for each place."""
        self.first_digests: list[Digest] = []
        self.baselines: dict[Workload, Baseline] = {}
        self.bandwidths: dict[tuple[Check, str], BandwidthTally] = {}
        self.peers: defaultdict[int, PeerTally] = defaultdict(PeerTally)
        self.shared_s = 0
        self.shared_at = -math.inf
        # The burn's work.
        self.products = self.checked = self.wrong = 0
        self.fed_s = 0.0
        self.idle_s = WorstWindow()
        self.flops = RunningStats()
        self.speeds: dict[Precision, SpeedTally] = {}

    @property
    def window_s(self) -> int:
        shortest, longest = limits.DIP_WINDOW_S
        precisions = len(self.setup.loads) if self.setup else 1
        return min(max(int(self.run.burn_s / 4 / precisions), shortest), longest)

    @property
    def full_size(self) -> bool:
        """In a small budget, the cache can speed work up, and kernel launches can slow it down."""
        return bool(self.setup and self.setup.memory_bytes >= limits.MIN_REFERENCE_MEMORY_BYTES)

    @property
    def sustained_s(self) -> int:
        return max(self.window_s, limits.SUSTAINED_S)

    def add(self, sample: Sample, second: int) -> None:
        fed_s = 0.0
        for work in sample.work:
            self.products += work.products
            self.checked += work.checked
            self.wrong += work.wrong
            fed_s += work.fed_s
            if work.precision not in self.speeds:
                self.speeds[work.precision] = SpeedTally(self.window_s)
            self.speeds[work.precision].add(work, sample, second)
        self.fed_s += fed_s
        if sample.shared:
            self.shared_s, self.shared_at = self.shared_s + 1, second
            for tally in self.bandwidths.values():
                tally.note_shared(second)
            self.driver.disturb(second)
        if not (sample.work or sample.check):
            self.idle_s.add(second)
        elif sample.nops and not sample.check:
            self.flops.add(sample.flops)
        self.sensors.add(sample, second, fed_s)

    def add_wrong(self, wrong: Wrong) -> None:
        self.first_wrong.setdefault(wrong.check, wrong)
        if isinstance(wrong, WrongDigest) and len(self.wrong_digests) < _MAX_PLACES:
            self.wrong_digests.setdefault((wrong.check, wrong.place), wrong)

    def add_check(self, result: CheckResult, second: int) -> None:
        """Rounds add up, and the best bandwidth is the one that is reported."""
        shared = self.shared_at > second - math.ceil(result.seconds)
        for name, bandwidth in result.bandwidths.items():
            tally = self.bandwidths.setdefault((result.check, name), BandwidthTally())
            tally.add(bandwidth.peak_bytes_per_s / 1e9, second, shared)
        if earlier := self.checks.get(result.check):
            candidates = [*earlier.bandwidths.items(), *result.bandwidths.items()]
            candidates.sort(key=lambda named: named[1].peak_bytes_per_s)
            result = replace(
                result,
                rounds=earlier.rounds + result.rounds,
                seconds=earlier.seconds + result.seconds,
                checked=earlier.checked + result.checked,
                wrong=earlier.wrong + result.wrong,
                bandwidths=dict(candidates),
                error_pattern=earlier.error_pattern or result.error_pattern,
            )
        self.checks[result.check] = result

    @property
    def speed(self) -> Speed:
        """Over all precisions."""
        total = Speed()
        for tally in self.speeds.values():
            for rate, part in ((total.overall, tally.whole.overall), (total.own, tally.whole.own)):
                rate.flop, rate.seconds = rate.flop + part.flop, rate.seconds + part.seconds
        return total

    @property
    def model(self) -> Hashable:
        """A MIG slice's speed depends on its card, so it is like only the slices of that card."""
        return self.info.name or self.index, self.info.mig_parent

    @property
    def worked(self) -> bool:
        return bool(self.checked) or any(result.checked for result in self.checks.values())

    @property
    def checked_s(self) -> float:
        """The burn's time under full load whose results were checked."""
        return self.fed_s * self.checked / self.products if self.products else 0

    def measured_speeds(self) -> Iterator[Measured]:
        """From the seconds that were the GPU's own, so that a busy host does not pass for drift."""
        for load in self.setup.loads if self.setup else []:
            tally = self.speeds.get(load.precision)
            if tally and tally.whole.own.seconds >= limits.MIN_SPEED_S:
                limit_w = tally.whole.power_limit_w
                workload = Workload(
                    load.precision, load.shape, self.run.duration_s, limit_w and round(limit_w)
                )
                yield Measured(workload, tally.whole.own.flops)

    def wrong_count(self, check: Check) -> int:
        """A worker that is lost mid-check has given the details of an error, but no count."""
        counted = self.checks[check].wrong if check in self.checks else 0
        return max(self.wrong if check == "burn" else counted, int(check in self.first_wrong))

    @property
    def computed_wrongly(self) -> bool:
        """Whether a matmul was wrong. Its speed and its vote then count for no other GPU."""
        return bool(self.wrong) or any(
            isinstance(w, WrongResult) for w in self.first_wrong.values()
        )


class Evidence:
    def __init__(self) -> None:
        self.run: Run | None = None
        self.gpus: dict[int, GpuEvidence] = {}
        self.cards: dict[str, str | None] | None = None
        """The PCI address of every card that the driver lists, by UUID."""
        self.seconds = 0
        self.fault_seen_at_s: dict[tuple[int | None, Code], int] = {}
        self.driver_version: str | None = None
        self.ended = False
        self.ended_at: float | None = None
        self.host: HostSample | None = None
        self.host_available_bytes = RunningStats()
        self.node = NodeTally()
        self.network = NetworkTally()
        self._peer_link_numbers = count(1)
        self.digests = DigestVote()
        self.incidents: dict[tuple[int | None, Code], list[Incident]] = {}

    def add(self, event: Observation) -> None:
        """Raises KeyError for a GPU that was never detected."""
        match event:
            case Progress():
                if event.second != self.seconds + 1:
                    self.add(Incident(None, Code.RECORD_DAMAGED, "some of its seconds are missing"))
                self.seconds = event.second
                for sample in event.gpus:
                    self.gpus[sample.gpu_idx].add(sample, event.second)
                if event.second % limits.STRETCH_STEP_S == 0:
                    self._compare_stretches()
                if event.host:
                    self.host = event.host
                    self.host_available_bytes.add(event.host.available_bytes)
            case Idle():
                for sample in event.gpus:
                    self.gpus[sample.gpu_idx].add(sample, 0)
            case Digest():
                gpu = self.gpus[event.gpu_idx]
                # Both cuBLAS and torch's random numbers depend on the number of SMs.
                self.digests.add(event, (gpu.info.name, gpu.setup and gpu.setup.sm_count))
                if len(gpu.first_digests) < limits.FLEET_DIGESTS:
                    gpu.first_digests.append(event)
            case DetectedGpus():
                self.run, self.driver_version = event.run, event.driver_version
                if event.cards is not None:
                    self.cards = dict(zip_longest(event.cards, event.card_addresses))
                self.gpus = {
                    info.index: GpuEvidence(info, event.run) for info in event.detected_gpus
                }
            case Worker():
                gpu = self.gpus[event.gpu_idx]
                if event.setup and not gpu.setup:
                    gpu.ready_at_s = self.seconds
                gpu.setup = event.setup or gpu.setup
                gpu.crashes += event.state == "crashed"
                gpu.worker_finished = event.state == "finished"
                if event.state in ("killed", "stopped"):
                    gpu.driver.disturb(self.seconds)
            case WrongResult() | WrongBytes() | WrongDigest():
                self.gpus[event.gpu_idx].add_wrong(event)
            case CheckResult():
                self.gpus[event.gpu_idx].add_check(event, self.seconds)
            case PeerLink():
                gpu, partner = self.gpus[event.gpu_idx], self.gpus[event.partner_idx]
                shared = max(gpu.shared_at, partner.shared_at) >= self.seconds
                gpu.peers[partner.index].add(
                    event, next(self._peer_link_numbers), self.seconds, shared
                )
            case DriverState():
                self.gpus[event.gpu_idx].driver.add(event, self.seconds, self.just_booted)
            case Xid():
                self.gpus[event.gpu_idx].driver.add_xid(event.xid, self.seconds)
            case Baseline():
                self.gpus[event.gpu_idx].baselines[event.workload] = event
            case LastBurn():
                self.gpus[event.gpu_idx].last_burn = event
            case Incident():
                kept = self.incidents.setdefault((event.gpu_idx, event.code), [])
                if event not in kept and len(kept) < _MAX_INCIDENTS_OF_A_KIND:
                    kept.append(event)
            case FaultSeen():
                self.fault_seen_at_s[event.gpu_idx, event.code] = self.seconds + 1
            case GpuPast():
                self.gpus[event.gpu_idx].past = event
            case KnownNode():
                self.node.known = event
            case _ if isinstance(event, HostEvent):
                self.node.add(event, self.seconds)
            case _ if isinstance(event, NetworkEvent):
                self.network.add(event)
            case Ended():
                self.ended, self.ended_at = True, event.timestamp_s

    @property
    def load_s(self) -> int:
        """The time that counts towards clearing a fault. One case, repeated, is too weak a test."""
        return self.seconds if self.run and self.run.duration_s and not self.run.same_seed else 0

    def _compare_stretches(self) -> None:
        groups: defaultdict[Hashable, dict[int, SpeedTally]] = defaultdict(dict)
        for index, gpu in self.gpus.items():
            # Wrong results can come faster, so such a GPU is no measure for the others.
            model = index if gpu.computed_wrongly else gpu.model
            for precision, tally in gpu.speeds.items():
                groups[model, precision][index] = tally
        for alike in groups.values():
            compare_stretches(alike, self.seconds)

    @property
    def just_booted(self) -> bool:
        uptime_s = self.run.uptime_s if self.run else None
        return uptime_s is not None and uptime_s + self.seconds < limits.BOOT_S

    @property
    def listed_addresses(self) -> set[str]:
        """Of the cards that the driver lists, chosen or not."""
        listed = map(sysfs_address, (self.cards or {}).values())
        return {*listed, *(gpu.address for gpu in self.gpus.values())}

    def disagreements(self) -> Iterator[tuple[Digest, Incident]]:
        """A GPU that is known to compute wrongly has no vote."""
        return self.digests.disagreements(
            [i for i, gpu in self.gpus.items() if gpu.computed_wrongly]
        )

    def unreachable(self, gpu: GpuEvidence) -> bool:
        """Whether the supervisor has already said that the driver does not answer for it."""
        return any(
            (gpu.index, code) in self.incidents
            for code in (Code.SENSORS_SILENT, Code.GPU_LOST, Code.RESET_REQUIRED)
        )

    def same_model(self, gpu: GpuEvidence) -> list[GpuEvidence]:
        return [
            other for other in self.gpus.values() if other is not gpu and other.model == gpu.model
        ]
