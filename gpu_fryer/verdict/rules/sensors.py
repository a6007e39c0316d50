"""Rules about what the sensors read."""

from collections.abc import Iterator

from gpu_fryer.evidence import limits
from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import Run, Throttle

_CAUSES: dict[Throttle, str] = {
    "HW_THERMAL_SLOWDOWN": "hardware thermal slowdown (cooling)",
    "HW_POWER_BRAKE_SLOWDOWN": "power brake (power delivery)",
    "HW_SLOWDOWN": "hardware slowdown (cooling or power delivery)",
    "SW_THERMAL_SLOWDOWN": "software thermal slowdown (cooling)",
}


def throttling(seen: GpuEvidence, run: Run, evidence: Evidence) -> Iterator[tuple[Code, str]]:
    tally = seen.sensors.throttling
    if counted_s := seen.sensors.counted_throttling_s:
        what = f"the driver counted {counted_s:.1f} s of thermal slowdown"
        yield Code.COUNTED_THROTTLING, f"{what}, but it raised no flag and the GPU was cool"
    if not tally.by_reason_s:
        return
    what = ", ".join(f"{s:.1f} s of {_CAUSES[reason]}" for reason, s in tally.by_reason_s.items())
    if evidence.seconds > limits.WINDOW_S:
        what += " within a minute"
    if seen.sensors.temp_celsius.most:
        what += f", at up to {seen.sensors.temp_celsius.most}°C"
    if tally.any_s < limits.THROTTLED_S:
        yield Code.BRIEF_THROTTLING, f"{what}; under the limit of {limits.THROTTLED_S:g} s"
    elif run.tolerate_software_throttling and tally.hardware_s < limits.THROTTLED_S:
        # If it cost more speed than is tolerated, the speed rules fail the GPU.
        yield Code.TOLERATED_THROTTLING, what
    else:
        yield Code.THROTTLING, f"{what}; the limit is {limits.THROTTLED_S:g} s"


def low_clock(seen: GpuEvidence, run: Run, evidence: Evidence) -> Iterator[tuple[Code, str]]:
    if seen.sensors.low_clock_s.most >= seen.sustained_s:
        seconds = seen.sensors.low_clock_mhz.count
        clock = f"{seen.sensors.low_clock_mhz.mean:.0f} of {seen.gpu.max_sm_clock_mhz:.0f} MHz"
        limit = f" of {seen.sensors.power_limit_w.most}" if seen.sensors.power_limit_w.most else ""
        power = f"{seen.sensors.low_clock_power_w.mean:.0f}{limit} W"
        yield Code.LOW_CLOCK, f"for {seconds} s under load it ran at {clock} and {power}"


def power_limit(seen: GpuEvidence, run: Run, evidence: Evidence) -> Iterator[tuple[Code, str]]:
    limit_w, default_w = seen.sensors.power_limit_w.least, seen.gpu.default_power_limit_w
    if limit_w and default_w and limit_w < limits.LOWERED_POWER_LIMIT_SHARE * default_w:
        what = f"its power limit was as low as {limit_w} W, and the default is {default_w:.0f} W"
        yield Code.POWER_LIMIT_LOWERED, what


def silence(seen: GpuEvidence, run: Run, evidence: Evidence) -> Iterator[tuple[Code, str]]:
    said = evidence.unreachable(seen)
    if seen.setup and seen.sensors.longest_silence_s >= limits.SENSORS_SILENT_S and not said:
        yield (
            Code.SENSORS_SILENT,
            f"its sensors gave no answer for {seen.sensors.longest_silence_s} s",
        )
