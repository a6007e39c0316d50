"""The standing faults of the node itself, and what a run stores about the node. Pure."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gpu_fryer.checks import node_kernel_log
from gpu_fryer.checks.node import part_needed
from gpu_fryer.evidence.run import Evidence
from gpu_fryer.records.codes import Code
from gpu_fryer.records.conclusions import Finding, status_of
from gpu_fryer.records.events import Incident, KnownNode, Scope
from gpu_fryer.records.node_events import KernelError, sysfs_address
from gpu_fryer.verdict import network_rules
from gpu_fryer.verdict.standing_faults import (
    Outcome,
    Standing,
    after,
    best_gbps,
    fault_of,
    outcome_of,
    scope_of,
)

# Only a test shows these. The node check's other findings last, and every run sees them again.
STORED = {
    *network_rules.CODES,
    *(Code.PEER_LINK_MISMATCH, Code.PEER_LINK_FAILED, Code.SLOW_PEER_LINK),
    *(Code.RAIL_DROPPED, Code.RAIL_ERRORS, Code.PCIE_ERRORS),
    *(Code.HOST_MEMORY_ERRORS, Code.FATAL_SXID),
}
_MAX_CLEARED_ERRORS = 1024

Findings = Sequence[Finding] | Sequence[Incident]


def _passed_gpus(found: Findings, evidence: Evidence) -> list[int]:
    """Without regard to standing faults."""
    return [
        index
        for index, gpu in evidence.gpus.items()
        if gpu.checked and outcome_of(gpu, found, evidence).status == "healthy"
    ]


def _outcome(found: Findings, evidence: Evidence) -> Outcome | None:
    if not evidence.run or not (evidence.run.duration_s or evidence.run.network):
        return None
    gpus = [gpu for gpu in evidence.gpus.values() if gpu.setup]
    own = [each for each in found if not each.code.is_of_earlier_runs]
    scopes = [scope_of(gpu, evidence) for gpu in gpus]
    scope = Scope(
        tested=scopes[0].tested if scopes else [*evidence.node.parts_read],
        memory_bytes=min((each.memory_bytes for each in scopes), default=0),
        load_s=evidence.load_s,
        peers=len(gpus),
        tflops_tolerance=evidence.run.tflops_tolerance,
        tolerate_software_throttling=evidence.run.tolerate_software_throttling,
        best_gbps=best_gbps(gpus),
    )
    stored = [each for each in own if each.gpu_idx is None and each.code in STORED]
    checks = [name for name in scope.tested if name not in evidence.node.parts]
    faults = [
        fault_of(each, replace(scope, tested=[*checks, *part_needed(each)]), evidence)
        for each in stored
    ]
    if evidence.run.network:  # only the rails that were tested count, and not for how long
        network, parts = evidence.network, evidence.node.parts_read
        scope = Scope(tested=[*parts], memory_bytes=0, rail_bytes_per_s=network.passed)
        rails = {
            each.code.value: network.faulty for each in stored if each.code in network_rules.CODES
        }
        faults = [
            replace(
                f,
                tested=[],
                load_s=0,
                tflops_tolerance=None,
                tolerate_software_throttling=None,
                rail_bytes_per_s=rails.get(f.code, network.passed),
            )
            for f in faults
        ]
    return Outcome(evidence.run.name, evidence.ended, status_of(own), scope, faults)


def standing_after(found: Findings, evidence: Evidence) -> Standing:
    known, run = evidence.node.known, evidence.run
    before = Standing(known.faults, [])
    stores = run and (run.stores_faults or (run.network and run.state_dir)) and not known.read_only
    return after(before, outcome) if stores and (outcome := _outcome(found, evidence)) else before


def incidents(found: Findings, standing: Standing, evidence: Evidence) -> Iterator[Incident]:
    """What earlier runs, and the kernel's lines from before this one, add to its findings."""
    node = evidence.node
    for fault in standing.faults:
        if fault in node.known.faults:
            what = f"{fault.code}: {fault.message} ({fault.run})"
            yield Incident(None, Code.FAILED_EARLIER, what, "node")
    if node.earlier_errors or node.known.kernel_errors:
        yield from node_kernel_log.earlier_errors(evidence, _passed_gpus(found, evidence))


class NodeUpdate(NamedTuple):
    """What a run has learnt so far. Another run may have changed the stored state meanwhile."""

    seen: KnownNode
    outcome: Outcome | None

    def applied_to(self, before: KnownNode) -> KnownNode:
        seen, standing = self.seen, Standing(before.faults, [])
        same_boot = bool(seen.boot_id) and seen.boot_id == before.boot_id
        errors = sorted(
            [*before.kernel_errors * same_boot, *seen.kernel_errors], key=lambda e: e.uptime_us
        )
        known = replace(
            seen,
            faults=after(standing, self.outcome).faults if self.outcome else before.faults,
            cards=before.cards | seen.cards,
            gpus_on_bus=max(seen.gpus_on_bus, before.gpus_on_bus, key=len),
            active_ports=_merged_ports(before.active_ports, seen.active_ports),
            unused_ports=[name for name in before.unused_ports if name not in seen.active_ports],
            machine_id=seen.machine_id or before.machine_id,
            kernel_errors=list({error.key: error for error in errors}.values()),
            cleared_errors=before.cleared_errors,
        )
        return _with_cleared(known, seen.cleared_errors)


def _merged_ports(before: dict[str, float], now: dict[str, float]) -> dict[str, float]:
    """Ports can be renamed, so an old name is forgotten once as many are active again."""
    names = now if len(now) >= len(before) else before | now
    return {name: max(before.get(name, 0), now.get(name, 0)) for name in names}


def update_of(found: Findings, evidence: Evidence) -> NodeUpdate:
    node, run = evidence.node, evidence.run
    assert run
    passed, errors = _passed_gpus(found, evidence), node_kernel_log.uncleared(evidence)
    errors = list(({error.key: error for error in errors} | node.new_errors).values())
    seen = KnownNode(
        cards={sysfs_address(address): uuid for uuid, address in (evidence.cards or {}).items()},
        gpus_on_bus=node.gpus_on_bus if node.has_read("PCI bus") else [],
        active_ports={port.name: port.gbps or 0 for port in node.ports.values() if port.active},
        machine_id=run.machine_id,
        boot_id=run.boot_id,
        kernel_errors=[replace(error, during_run=False) for error in errors if error.fatal],
        cleared_errors={
            error.key: error.uptime_us
            for error in errors
            if node_kernel_log.is_cleared_by(error, passed, evidence)
        },
    )
    return NodeUpdate(seen, _outcome(found, evidence))


def _with_cleared(known: KnownNode, more: dict[str, int]) -> KnownNode:
    cleared = dict(list((known.cleared_errors | more).items())[-_MAX_CLEARED_ERRORS:])
    errors = [error for error in known.kernel_errors if cleared.get(error.key) != error.uptime_us]
    return replace(known, kernel_errors=errors, cleared_errors=cleared)


def without_errors(known: KnownNode, errors: Iterable[KernelError]) -> KnownNode:
    return _with_cleared(known, {error.key: error.uptime_us for error in errors})
