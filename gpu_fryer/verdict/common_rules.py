"""The rules that apply to every run, whichever checks it has."""

from collections.abc import Iterator

from gpu_fryer.checks import SPECS
from gpu_fryer.checks.spec import Mode, RuleResults
from gpu_fryer.evidence import limits
from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import ErrorPattern, Incident, Throttle

_CAUSES: dict[Throttle, str] = {
    "HW_THERMAL_SLOWDOWN": "hardware thermal slowdown (cooling)",
    "HW_POWER_BRAKE_SLOWDOWN": "power brake (power delivery)",
    "HW_SLOWDOWN": "hardware slowdown (cooling or power delivery)",
    "SW_THERMAL_SLOWDOWN": "software thermal slowdown (cooling)",
}
_PATTERNS: dict[ErrorPattern, str] = {
    "one word": "All errors were in one word",
    "one bit": "All errors were in the same bits of different words",
    "one row": "All errors were in one row of 16 KiB",
    "scattered": "The errors shared neither a bit nor a row",
}


def wrong_results(evidence: Evidence) -> Iterator[Incident]:
    """A collective result that is wrong on several GPUs could be any one's fault, or a link's."""
    for check, spec in SPECS.items():
        wrong = [gpu for gpu in evidence.gpus.values() if gpu.wrong_count(check)]
        code = spec.mismatch
        if spec.mode is Mode.COLLECTIVE and len(wrong) > 1:
            indices = ", ".join(str(gpu.index) for gpu in wrong)
            yield Incident(None, code, f"{spec.unit} were wrong on GPUs {indices}", check)
            code = Code.RESULTS_DISAGREE
        for gpu in wrong:
            first = f"; the first: {gpu.first_wrong[check]}" if check in gpu.first_wrong else ""
            what = f"{gpu.wrong_count(check)} wrong {spec.unit}{first}"
            if check in gpu.checks and (pattern := gpu.checks[check].error_pattern):
                what += f". {_PATTERNS[pattern]}"
            own = spec.wrong_result(gpu, evidence) if spec.wrong_result else iter(())
            yield Incident(gpu.index, *next(own, (code, what)), check)


def _not_run(gpu: GpuEvidence, evidence: Evidence) -> RuleResults:
    for check, result in gpu.checks.items():
        if result.not_run:
            yield Code.CHECK_NOT_RUN, f"the {check} check could not run: {result.not_run}"


def _crashes(gpu: GpuEvidence, evidence: Evidence) -> RuleResults:
    """Crashes on most GPUs point to the software or the host."""
    if gpu.crashes < limits.SUSPECT_CRASHES:
        return
    others = [other for other in evidence.gpus.values() if other is not gpu]
    steady = sum(other.worked and not other.crashes for other in others)
    crashed = sum(bool(other.crashes) for other in others)
    what = f"its worker crashed {gpu.crashes} times"
    if gpu.crashes >= limits.FAULTY_CRASHES and steady > crashed:
        yield Code.REPEATED_CRASHES, f"{what}, while {steady} other GPU(s) ran with no crash"
    else:
        yield Code.WORKER_UNSTABLE, f"{what}, and it is not clear whether the GPU is the cause"


def _throttling(gpu: GpuEvidence, evidence: Evidence) -> RuleResults:
    tally = gpu.sensors.throttling
    if counted_s := gpu.sensors.counted_throttling_s:
        what = f"the driver counted {counted_s:.1f} s of thermal slowdown"
        yield Code.COUNTED_THROTTLING, f"{what}, but it raised no flag and the GPU was cool"
    if not tally.by_reason_s:
        return
    what = ", ".join(f"{s:.1f} s of {_CAUSES[reason]}" for reason, s in tally.by_reason_s.items())
    if evidence.seconds > limits.WINDOW_S:
        what += " within a minute"
    if gpu.sensors.stats["temp_celsius"].most:
        what += f", at up to {gpu.sensors.stats['temp_celsius'].most}°C"
    if tally.any_s < limits.THROTTLED_S:
        yield Code.BRIEF_THROTTLING, f"{what}; under the limit of {limits.THROTTLED_S:g} s"
    elif gpu.run.tolerate_software_throttling and tally.hardware_s < limits.THROTTLED_S:
        # If it cost more speed than is tolerated, the speed rules fail the GPU.
        yield Code.TOLERATED_THROTTLING, what
    else:
        yield Code.THROTTLING, f"{what}; the limit is {limits.THROTTLED_S:g} s"


def _power_limit(gpu: GpuEvidence, evidence: Evidence) -> RuleResults:
    limit_w, default_w = gpu.sensors.stats["power_limit_w"].least, gpu.info.default_power_limit_w
    if limit_w and default_w and limit_w < limits.LOWERED_POWER_LIMIT_SHARE * default_w:
        what = f"its power limit was as low as {limit_w} W, and the default is {default_w:.0f} W"
        yield Code.POWER_LIMIT_LOWERED, what


def _silence(gpu: GpuEvidence, evidence: Evidence) -> RuleResults:
    said = evidence.unreachable(gpu)
    if gpu.setup and gpu.sensors.longest_silence_s >= limits.SENSORS_SILENT_S and not said:
        yield (
            Code.SENSORS_SILENT,
            f"its sensors gave no answer for {gpu.sensors.longest_silence_s} s",
        )


def _shared(gpu: GpuEvidence, evidence: Evidence) -> RuleResults:
    if gpu.shared_s >= limits.MIN_SPEED_S:
        yield Code.GPU_SHARED, f"another process used it for {gpu.shared_s} s of the burn"


GPU_RULES = (_not_run, _crashes, _throttling, _power_limit, _silence, _shared)
