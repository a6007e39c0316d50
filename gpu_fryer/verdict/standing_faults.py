"""Which faults a run leaves standing against a GPU, and which earlier ones it clears. Pure."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import asdict, replace

from gpu_fryer.checks import BACKGROUND_CHECK, FIGURES, SPECS
from gpu_fryer.checks.node import part_needed
from gpu_fryer.checks.spec import Mode
from gpu_fryer.evidence import limits
from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.nvidia import xid
from gpu_fryer.planning.schedule import MAX_DURATION_S, MIN_DURATION_S
from gpu_fryer.records.codes import Code
from gpu_fryer.records.conclusions import Finding, concerning, status_of
from gpu_fryer.records.events import Check, Incident, Obstacle, Scope, StandingFault, Status

_WRONG_BITS = {Code.ODD_RESULT, *(spec.mismatch for spec in SPECS.values())}
# These say nothing of whether a burn can work on the GPU.
_NO_OBSTACLE = {
    *(Code.GPU_BUSY, Code.GPU_LOCKED, Code.NODE_BUSY, Code.INTERRUPTED, Code.CUT_OFF),
    *(Code.PRECISION_UNSUPPORTED, Code.LAST_BURN_UNREADABLE, Code.UNKNOWN_VISIBLE_DEVICE),
    *(Code.HOST_UNREADABLE, Code.RAIL_NOT_READY, Code.NOT_COMPARED),
}
_OBSTACLE_DESPITE_WORK = {Code.RESTARTS_USED_UP, Code.RESULTS_DISAGREE}


class Outcome(NamedTuple):
    """What one run has found on one GPU, or on the node, so far."""

    run: str
    final: bool
    status: Status
    """Without regard to standing faults."""
    scope: Scope
    faults: list[StandingFault]
    obstacle: Obstacle | None = None


class Standing(NamedTuple):
    faults: list[StandingFault]
    bit_error_runs: list[str]

    @property
    def all_bit_error_runs(self) -> list[str]:
        runs = [*self.bit_error_runs, *(fault.run for fault in self.faults if fault.bit_errors)]
        return list(dict.fromkeys(runs))[-limits.REPLACE_AFTER_RUNS :]

    @property
    def must_be_replaced(self) -> bool:
        return len(self.all_bit_error_runs) >= limits.REPLACE_AFTER_RUNS


def outcome_of(
    gpu: GpuEvidence, findings: Sequence[Finding] | Sequence[Incident], evidence: Evidence
) -> Outcome:
    index = gpu.index
    own = [each for each in findings if not each.code.is_of_earlier_runs]
    faults = [
        _fault(each, gpu, evidence)
        for each in own
        if each.code.severity == "unhealthy" and each.code is not Code.UNEXPECTED
        # A fabric that was never up is a service that is not running. Every run looks at it again.
        if each.code is not Code.FABRIC_DOWN or gpu.driver.fabric_was_up
        # A collective check's faults are the node's, and stand against each GPU that took part.
        if each.gpu_idx == index
        or (each.gpu_idx is None and _is_collective(each.check) and gpu.setup)
    ]
    its = list(concerning(index, own))
    status = "unhealthy" if faults else status_of(its)
    scope = scope_of(gpu, evidence)
    return Outcome(gpu.run.name, evidence.ended, status, scope, faults, _obstacle(gpu, its))


def scope_of(gpu: GpuEvidence, evidence: Evidence) -> Scope:
    run, least_s = gpu.run, limits.MIN_PEER_TIME_SHARE * gpu.fed_s
    return Scope(
        tested=[
            *(c for c in run.checks if SPECS[c].has_tested(gpu, evidence)),
            *gpu.speeds,
            *evidence.node.parts_read,
        ],
        memory_bytes=gpu.setup.memory_bytes if gpu.setup else 0,
        load_s=evidence.load_s,
        peers=sum(other.worked and other.fed_s >= least_s for other in evidence.same_model(gpu)),
        slice_uuid=gpu.info.uuid if gpu.info.mig_parent else None,
        tflops_tolerance=run.tflops_tolerance,
        min_tflops=run.min_tflops or 0,
        tolerate_software_throttling=run.tolerate_software_throttling,
        best_gbps=best_gbps([gpu, *evidence.same_model(gpu)]),
    )


def best_gbps(gpus: Collection[GpuEvidence]) -> dict[str, float]:
    return {
        figure.key: max(tally.fastest_gbps for tally in tallies)
        for check, figure in FIGURES
        if (tallies := [t for gpu in gpus if (t := gpu.bandwidths.get((check, figure.bandwidth)))])
    }


def fault_of(found: Finding | Incident, needed: Scope, evidence: Evidence) -> StandingFault:
    assert evidence.run
    code, seconds = found.code, evidence.seconds
    found_s = min(evidence.fault_seen_at_s.get((found.gpu_idx, code), seconds), seconds)
    load_s = min(max(limits.CLEARING_TIME_FACTOR * found_s, MIN_DURATION_S), MAX_DURATION_S)
    needed = replace(needed, load_s=load_s, min_tflops=needed.min_tflops * (code is Code.LOW_FLOPS))
    needed.best_gbps = {
        figure.key: round(limits.MIN_CLEARING_BANDWIDTH_SHARE * needed.best_gbps[figure.key], 1)
        for check, figure in FIGURES
        if check == found.check and code not in _WRONG_BITS and figure.key in needed.best_gbps
    }
    of_the_node = found.gpu_idx is None
    return completed(
        StandingFault(
            **asdict(needed),
            code=code.value,
            message=found.message,
            run=evidence.run.name,
            of_the_node=of_the_node,
        )
    )


def _fault(found: Finding | Incident, gpu: GpuEvidence, evidence: Evidence) -> StandingFault:
    """Any check may have brought the fault on, if only by heating the card, so all are needed."""
    needed = replace(scope_of(gpu, evidence), peers=0)
    if gpu.setup:
        checks = [check for check in gpu.run.checks if _applies(check, gpu, evidence)]
        loads = gpu.setup.loads if BACKGROUND_CHECK in checks else []
        needed.tested = [*checks, *(load.precision for load in loads)]
        needed.peers = sum(bool(other.setup) for other in evidence.same_model(gpu))
    needed.tested = [
        *(n for n in needed.tested if n not in evidence.node.parts),
        *part_needed(found),
    ]
    fault = fault_of(found, needed, evidence)
    logged = {e.number for e in evidence.node.new_errors.values() if e.address == gpu.address}
    if found.code is Code.FATAL_XID and xid.UNCORRECTABLE_MEMORY & (gpu.driver.xids | logged):
        fault.bit_errors = True
    return fault


def completed(fault: StandingFault) -> StandingFault:
    """Add what follows from its code. A fault of release 2.1.0 does not say how long it took to
    find, and is treated like wrong bits."""
    wrong_bits = any(fault.code == code.value for code in _WRONG_BITS)
    least_s = limits.WRONG_BITS_CLEARING_S if wrong_bits or not fault.load_s else 0
    bit_errors = fault.bit_errors or wrong_bits or fault.code == Code.UNCORRECTABLE_ECC.value
    return replace(
        fault, load_s=max(fault.load_s, least_s), bit_errors=bit_errors and not fault.of_the_node
    )


def _is_collective(check: Check | None) -> bool:
    return bool(check and SPECS[check].mode is Mode.COLLECTIVE)


def _applies(check: Check, gpu: GpuEvidence, evidence: Evidence) -> bool:
    if SPECS[check].reads_host:
        return SPECS[check].has_tested(gpu, evidence)
    if (result := gpu.checks.get(check)) and (check in result.unsupported or result.not_run):
        return False
    if steps := SPECS[check].steps:
        gpus = [each.info for each in evidence.gpus.values() if each.setup]
        return any(
            gpu.index in pair for s in steps(gpus, check in gpu.run.named_checks) for pair in s
        )
    if not _is_collective(check):
        return True
    cards = [each for each in evidence.gpus.values() if each.setup and not each.info.mig_parent]
    return gpu in cards and len(cards) > 1


def _obstacle(gpu: GpuEvidence, findings: Iterable[Finding | Incident]) -> Obstacle | None:
    for found in findings:
        hinders = found.code.severity == "inconclusive" or found.code is Code.FABRIC_DOWN
        decisive = not gpu.worked or gpu.crashes or found.code in _OBSTACLE_DESPITE_WORK
        if hinders and decisive and found.code not in _NO_OBSTACLE:
            return Obstacle(found.code.value, found.message)
    return None


def covers(scope: Scope, needed: Scope) -> bool:
    """Whether a run of the first scope could have seen all that one of the second can."""
    return (
        set(needed.tested) <= set(scope.tested)
        and scope.memory_bytes >= limits.MIN_CLEARING_MEMORY_SHARE * needed.memory_bytes
        and scope.load_s >= needed.load_s
        and (scope.peers >= needed.peers or bool(needed.slice_uuid and not scope.slice_uuid))
        and scope.slice_uuid in (None, needed.slice_uuid)
        and _no_looser(scope.tflops_tolerance, needed.tflops_tolerance)
        and scope.min_tflops >= needed.min_tflops
        and _reaches(scope.best_gbps, needed.best_gbps)
        and _reaches(scope.rail_bytes_per_s, needed.rail_bytes_per_s)
        and _no_looser(scope.tolerate_software_throttling, needed.tolerate_software_throttling)
    )


def _reaches(rates: dict[str, float], needed: dict[str, float]) -> bool:
    return all(rates.get(name, -1) >= rate for name, rate in needed.items())


def _highest(rates: Iterable[dict[str, float]]) -> dict[str, float]:
    return dict(sorted(rate for each in rates for rate in each.items()))


def _no_looser(limit: float | None, needed: float | None) -> bool:
    return needed is None or (limit is not None and limit <= needed)


def widest(scopes: Sequence[Scope]) -> Scope:
    """The smallest scope that covers all these scopes."""
    slices = {each.slice_uuid for each in scopes}
    tolerances = [each.tflops_tolerance for each in scopes if each.tflops_tolerance is not None]
    tolerates = [t for each in scopes if (t := each.tolerate_software_throttling) is not None]
    return Scope(
        tested=list(dict.fromkeys(name for each in scopes for name in each.tested)),
        memory_bytes=max(each.memory_bytes for each in scopes),
        load_s=max(each.load_s for each in scopes),
        peers=max(each.peers for each in scopes),
        slice_uuid=slices.pop() if len(slices) == 1 else None,
        tflops_tolerance=min(tolerances, default=None),
        min_tflops=max(each.min_tflops for each in scopes),
        tolerate_software_throttling=min(tolerates, default=None),
        best_gbps=_highest(each.best_gbps for each in scopes),
        rail_bytes_per_s=_highest(each.rail_bytes_per_s for each in scopes),
    )


def after(before: Standing, outcome: Outcome) -> Standing:
    """A run's outcome replaces what it stored earlier. Only a pass clears another run's fault."""
    source = (outcome.run, outcome.scope.slice_uuid)
    earlier = [fault for fault in before.faults if (fault.run, fault.slice_uuid) != source]
    now = Standing([*earlier, *outcome.faults], before.bit_error_runs)
    if not outcome.final:
        return now
    kept: list[StandingFault] = []
    for fault in now.faults:
        can_clear = outcome.status == "healthy" and not (fault.bit_errors and now.must_be_replaced)
        if can_clear and covers(outcome.scope, fault):
            continue
        if not any(_stands_for(other, fault) for other in kept):
            kept = [*(other for other in kept if not _stands_for(fault, other)), fault]
    return Standing(kept, now.all_bit_error_runs)


def _stands_for(fault: StandingFault, other: StandingFault) -> bool:
    """Whether it says the same, and no pass can clear it without clearing the other."""
    same = ("code", "bit_errors", "of_the_node", "slice_uuid")
    return (
        all(getattr(fault, name) == getattr(other, name) for name in same)
        and covers(fault, other)
        and fault.memory_bytes >= other.memory_bytes
    )


def standing_after(
    gpu: GpuEvidence, found: list[Incident] | list[Finding], evidence: Evidence
) -> Standing:
    last = gpu.last_burn
    before = Standing(last.faults, last.bit_error_runs) if last else Standing([], [])
    if not gpu.run.stores_faults or not gpu.info.uuid or (last and last.read_only):
        return before
    return after(before, outcome_of(gpu, found, evidence))


def incidents(gpu: GpuEvidence, standing: Standing) -> Iterator[Incident]:
    if not (last := gpu.last_burn):
        return
    if faults := [fault for fault in standing.faults if fault in last.faults]:
        said = (f"{fault.code}: {fault.message} ({fault.run})" for fault in faults)
        yield Incident(gpu.index, Code.FAILED_EARLIER, "; ".join(said))
    if last.obstacle and not gpu.run.duration_s:
        what = f"its last burn could not test it: {last.obstacle.code}: {last.obstacle.message}"
        yield Incident(gpu.index, Code.LAST_BURN_INCOMPLETE, what)
