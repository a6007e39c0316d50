"""From evidence to findings, and from findings to the one verdict that every output shows."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpu_fryer.checks import SPECS
from gpu_fryer.checks.spec import GpuRule
from gpu_fryer.evidence.run import Evidence
from gpu_fryer.records.codes import Code
from gpu_fryer.records.conclusions import (
    Conclusion,
    Finding,
    GpuVerdict,
    Problem,
    Problems,
    Verdict,
    concerning,
    status_of,
)
from gpu_fryer.records.events import Check, Incident, Run
from gpu_fryer.verdict import (
    advice,
    common_rules,
    expectation,
    network_rules,
    node_faults,
    reproduction,
    standing_faults,
)
from gpu_fryer.verdict.coverage import coverage, shortfall
from gpu_fryer.verdict.results import results

_MAX_MERGED = 16


def conclude(evidence: Evidence) -> Conclusion:
    run = evidence.run
    incidents = [incident for kept in evidence.incidents.values() for incident in kept]
    if run and run.uptime_s is not None and not evidence.just_booted:
        # CUDA says only that the fabric is not ready. Long after boot, that means down.
        incidents = [
            replace(each, code=Code.FABRIC_DOWN) if each.code is Code.FABRIC_NOT_READY else each
            for each in incidents
        ]
    if not evidence.ended:
        when = f"after {evidence.seconds} of {run.duration_s} s" if run else "before any GPU"
        incidents.append(Incident(None, Code.CUT_OFF, f"the record stops {when}"))
    if run:
        incidents = _with_gpu_at_fault([*incidents, *_apply_rules(evidence, run)])
        incidents += list(_missing_evidence(evidence, run, incidents))
    if not evidence.gpus and status_of(incidents) == "healthy":
        incidents.append(Incident(None, Code.NO_GPUS, "no GPU was found"))
    standing = {
        index: standing_faults.standing_after(gpu, incidents, evidence)
        for index, gpu in evidence.gpus.items()
    }
    of_the_node = node_faults.standing_after(incidents, evidence)
    incidents += _merged(list(node_faults.incidents(incidents, of_the_node, evidence)))
    for index, gpu in evidence.gpus.items():
        incidents += standing_faults.incidents(gpu, standing[index])

    gpus = [
        GpuVerdict(
            gpu_idx=index,
            uuid=gpu.info.uuid,
            status=status_of(concerning(index, incidents)),
            **coverage(gpu, evidence)._asdict(),
            last_burn=gpu.last_burn,
        )
        for index, gpu in evidence.gpus.items()
    ]
    findings = [_finding(incident, evidence) for incident in _said_once(incidents, len(gpus))]
    findings.sort(key=Finding.rank)
    reproduction.add_commands(findings, evidence)
    advice.advise(findings, standing, of_the_node, evidence)
    problems = (Problem(f.gpu_idx, f.code) for f in findings if f.severity != "warning")
    verdict = Verdict(
        status=status_of(incidents),
        simulated=bool(run and run.simulated),
        injected=run.injected if run else [],
        host=run.host if run else None,
        gpus=gpus,
        findings=findings,
        not_checked={
            part: end.reason or ""
            for part, end in evidence.node.parts.items()
            if end.outcome == "unreadable"
        }
        | {
            f"RDMA port {port.name}": "its state cannot be read"
            for port in evidence.node.ports.values()
            if port.role == "card" and not port.state
        },
    )
    return Conclusion(results(evidence), Problems(list(dict.fromkeys(problems))), verdict)


def _apply_rules(evidence: Evidence, run: Run) -> Iterator[Incident]:
    yield from common_rules.wrong_results(evidence)
    names = {*run.checks, *(SPECS[check].follow_up for check in run.checks)}
    selected = [spec for spec in SPECS.values() if spec.name in names]
    found = [each for spec in selected for rule in spec.node_rules for each in rule(evidence)]
    found += expectation.differences(evidence, run)
    if run.network:
        stopped = (
            not evidence.ended
            or status_of(kept[0] for kept in evidence.incidents.values()) != "healthy"
        )
        found += network_rules.incidents(evidence.network, run.network.node_count == 1, stopped)
    rules: list[tuple[Check | None, GpuRule]] = [
        *((spec.name, rule) for spec in selected for rule in spec.rules),
        *((None, rule) for spec in SPECS.values() for rule in spec.rules_of_every_run),
        *((None, rule) for rule in common_rules.GPU_RULES),
    ]
    for index, gpu in evidence.gpus.items():
        found += (
            Incident(index, *each, check) for check, rule in rules for each in rule(gpu, evidence)
        )
    yield from _merged(found)
    yield from {(i.gpu_idx, i.code): i for _, i in evidence.disagreements()}.values()


def _with_gpu_at_fault(incidents: list[Incident]) -> list[Incident]:
    """A collective check's failure goes to the GPUs that its follow-up has found unhealthy."""
    for check, spec in SPECS.items():
        at_fault = {
            each.gpu_idx
            for each in (incidents if spec.follow_up else ())
            if each.check == spec.follow_up and each.code.severity == "unhealthy"
        } - {None}
        for each in [each for each in incidents if each.check == check] if at_fault else ():
            if each.gpu_idx is None and each.code in (spec.mismatch, spec.incomplete):
                what = f"{each.message}. The {spec.follow_up} check points to this GPU"
                incidents += [Incident(index, each.code, what, check) for index in at_fault]
                incidents.remove(each)
            elif each.code is Code.RESULTS_DISAGREE:
                incidents.remove(each)
    return incidents


def _merged(incidents: list[Incident]) -> Iterator[Incident]:
    """One for each GPU and code, however many rules or devices gave it."""
    alike: dict[tuple[int | None, Code], list[Incident]] = {}
    for incident in incidents:
        alike.setdefault((incident.gpu_idx, incident.code), []).append(incident)
    for group in alike.values():
        more = [f"and {len(group) - _MAX_MERGED} more"] * (len(group) > _MAX_MERGED)
        yield replace(
            group[0], message="; ".join([*(e.message for e in group[:_MAX_MERGED]), *more])
        )


def _missing_evidence(evidence: Evidence, run: Run, found: list[Incident]) -> Iterator[Incident]:
    """A GPU with no finding passes only if enough of it was tested."""
    for index, gpu in evidence.gpus.items():
        passing = status_of(concerning(index, found)) == "healthy"
        if passing and (missing := shortfall(gpu, run, evidence)):
            yield Incident(index, Code.SHORT_EVIDENCE, missing)


def _said_once(incidents: list[Incident], gpu_count: int) -> Iterator[Incident]:
    """An inconclusive finding that all of several GPUs have in the same words is the node's."""
    alike: dict[tuple[Code, str], list[Incident]] = {}
    for incident in incidents:
        alike.setdefault((incident.code, incident.message), []).append(incident)
    for (code, message), group in alike.items():
        if code.severity == "inconclusive" and len(group) == gpu_count > 1:
            yield Incident(None, code, message)
        else:
            yield from group


def _finding(incident: Incident, evidence: Evidence) -> Finding:
    finding = Finding.of(incident.code, incident.message, incident.gpu_idx)
    finding.check = incident.check
    if incident.gpu_idx is not None and (gpu := evidence.gpus.get(incident.gpu_idx)):
        finding.pci_address, finding.serial = gpu.info.pci_address, gpu.info.serial
    return finding
