"""What was checked on a GPU, and whether that is enough for a pass."""

from gpu_fryer.checks import SPECS
from gpu_fryer.checks.spec import Coverage
from gpu_fryer.evidence import limits
from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import SENSORS, Run


def coverage(gpu: GpuEvidence, evidence: Evidence) -> Coverage:
    parts = Coverage([], [], [])
    for check in SPECS:
        result = gpu.checks.get(check)
        if result and check in result.unsupported:
            parts.unsupported.append(check)
            continue
        parts.add({check: SPECS[check].has_tested(gpu, evidence)}, parts.not_run)
        if result:
            parts.unsupported.extend(f"{check} in {part}" for part in result.unsupported)
    for check, spec in SPECS.items():
        if spec.list_parts and SPECS[check].has_tested(gpu, evidence):
            spec.list_parts(parts, gpu, evidence)
    if gpu.sensors.answered_s:
        read = {SENSORS[name].title: stats.count for name, stats in gpu.sensors.stats.items()}
        parts.add(read | {"throttling": gpu.sensors.throttle_readable}, parts.unsupported)
    return parts


def shortfall(gpu: GpuEvidence, run: Run, evidence: Evidence) -> str | None:
    """What is missing for this GPU to be called healthy, even if nothing is wrong with it."""
    if (gpu.index, Code.WORKER_CRASHED) in evidence.incidents and not gpu.worker_finished:
        return "its worker crashed, and no other worked on the GPU afterwards"
    if not run.duration_s:
        return None if gpu.sensors.answered_s and gpu.driver.last else "the driver gave no readings"
    for what, seconds, of_s in (
        ("checked full load", gpu.checked_s, run.burn_s),
        ("sensor data", gpu.sensors.answered_s, run.duration_s),
    ):
        if seconds < (needed_s := limits.MIN_EVIDENCE_SHARE * of_s):
            return f"there is {seconds:.1f} s of {what}, and a pass needs {needed_s:.1f} s"
    gaps = {
        "work": gpu.idle_s.most * bool(run.burn_s),
        "sensor data": gpu.sensors.unanswered_s.most,
    }
    for what, gap_s in gaps.items():
        if gap_s > (1 - limits.MIN_EVIDENCE_SHARE) * limits.WINDOW_S:
            return f"it had no {what} for {gap_s:.0f} s of one minute"
    for load in gpu.setup.loads if gpu.setup and run.burn_s else []:
        if load.precision not in gpu.speeds:
            return f"it did no work in {load.precision}"
    for check in run.checks:
        if result := gpu.checks.get(check):
            if result.rounds < round(limits.MIN_EVIDENCE_SHARE * run.rounds):
                return f"the {check} check was completed in {result.rounds} of {run.rounds} rounds"
        elif not SPECS[check].has_tested(gpu, evidence) and not SPECS[check].reads_host:
            return f"the {check} check was never completed"
    if not any(
        SPECS[check].has_tested(gpu, evidence) for check in run.checks if SPECS[check].puts_load
    ):
        return "none of the checks that were asked for applies to it"
    return None
