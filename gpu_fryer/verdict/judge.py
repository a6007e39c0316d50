"""From evidence to findings, and from findings to the one verdict that every output shows."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from gpu_fryer.evidence.run import Evidence, GpuEvidence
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
from gpu_fryer.verdict import advice
from gpu_fryer.verdict.coverage import coverage
from gpu_fryer.verdict.results import results
from gpu_fryer.verdict.rules import bandwidth, driver, nvlink, sensors, speed, work

Rule = Callable[[GpuEvidence, Run, Evidence], Iterator[tuple[Code, str]]]

# By the check that they belong to. Those under None apply to every run.
RULES: dict[Check | None, list[Rule]] = {
    "burn": [
        work.no_work,
        sensors.low_clock,
        speed.slower_than_peers,
        speed.below_reference,
        speed.fell_below_reference,
        speed.below_minimum,
        speed.fell,
        speed.drifted,
    ],
    "memory": [bandwidth.memory],
    "host-link": [bandwidth.host_link],
    "driver": [
        driver.error_counts,
        driver.repairs,
        driver.unanswered,
        nvlink.links,
        driver.pcie,
        driver.temperatures,
    ],
    None: [
        driver.xids,
        driver.new_faults,
        nvlink.fabric,
        work.crashes,
        sensors.throttling,
        sensors.power_limit,
        sensors.silence,
        speed.shared,
    ],
}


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
        incidents += _apply_rules(evidence, run)
        incidents += list(_missing_evidence(evidence, run, incidents))
    if not evidence.gpus and status_of(incidents) == "healthy":
        incidents.append(Incident(None, Code.NO_GPUS, "no GPU was found"))
    standing = {
        index: advice.standing_after(seen, incidents, evidence)
        for index, seen in evidence.gpus.items()
    }
    for index, seen in evidence.gpus.items():
        incidents += advice.earlier_incidents(seen, standing[index])

    gpus = [
        GpuVerdict(
            gpu_idx=index,
            uuid=seen.gpu.uuid,
            status=status_of(concerning(index, incidents)),
            **coverage(seen, evidence)._asdict(),
            last_burn=seen.last_burn,
        )
        for index, seen in evidence.gpus.items()
    ]
    findings = [_finding(incident, evidence) for incident in _said_once(incidents, len(gpus))]
    findings.sort(key=Finding.rank)
    advice.advise(findings, standing, evidence)
    problems = (Problem(f.gpu_idx, f.code) for f in findings if f.severity != "warning")
    verdict = Verdict(
        status=status_of(incidents),
        simulated=bool(run and run.simulated),
        injected=run.injected if run else [],
        host=run.host if run else None,
        gpus=gpus,
        findings=findings,
    )
    return Conclusion(results(evidence), Problems(list(dict.fromkeys(problems))), verdict)


def _apply_rules(evidence: Evidence, run: Run) -> Iterator[Incident]:
    yield from work.wrong_results(evidence)
    yield from bandwidth.fabric(evidence)
    for index, seen in evidence.gpus.items():
        found: dict[Code, list[Incident]] = {}
        for check, rules in RULES.items():
            for rule in rules if check is None or check in run.checks else []:
                for code, text in rule(seen, run, evidence):
                    found.setdefault(code, []).append(Incident(index, code, text, check))
        for first, *more in found.values():
            yield replace(first, message="; ".join(each.message for each in (first, *more)))
    known_wrong = [index for index, seen in evidence.gpus.items() if seen.computed_wrongly]
    yield from {(i.gpu_idx, i.code): i for i in evidence.digests.dissent(known_wrong)}.values()


def _missing_evidence(evidence: Evidence, run: Run, found: list[Incident]) -> Iterator[Incident]:
    """The last gate: a GPU against which nothing was found still has to earn its pass."""
    for index, seen in evidence.gpus.items():
        passing = status_of(concerning(index, found)) == "healthy"
        if passing and (missing := work.shortfall(seen, run, evidence)):
            yield Incident(index, Code.SHORT_EVIDENCE, missing)


def _said_once(incidents: list[Incident], gpu_count: int) -> Iterator[Incident]:
    """An obstacle that several GPUs, and all of them, met in the same words is the node's."""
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
    if incident.gpu_idx is not None and (seen := evidence.gpus.get(incident.gpu_idx)):
        finding.pci_address, finding.serial = seen.gpu.pci_address, seen.gpu.serial
    return finding
