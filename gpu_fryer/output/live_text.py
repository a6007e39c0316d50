"""Events as plain lines, while the run goes on."""

from collections.abc import Iterator

from gpu_fryer.nvidia import xid
from gpu_fryer.output.network_text import round_line
from gpu_fryer.output.text import drill_notice, figure
from gpu_fryer.records.events import (
    DetectedGpus,
    FeatureDetection,
    Incident,
    Observation,
    Progress,
    Sample,
    Throttle,
    Worker,
    WrongBytes,
    WrongDigest,
    WrongResult,
    Xid,
)
from gpu_fryer.records.network_events import RailTest

THROTTLES: dict[Throttle | None, str] = {
    None: "None",
    "SW_THERMAL_SLOWDOWN": "Thermal SW",
    "HW_THERMAL_SLOWDOWN": "Thermal HW",
    "HW_SLOWDOWN": "HW slowdown",
    "HW_POWER_BRAKE_SLOWDOWN": "Power brake",
}


def lines(event: Observation) -> Iterator[str]:
    match event:
        case DetectedGpus():
            yield from drill_notice(event.run)
            for gpu in event.detected_gpus:
                name, uuid = gpu.name or "unknown", gpu.uuid or "unknown"
                yield f'Detected GPU #{gpu.index}: "{name}" ({uuid})'
        case FeatureDetection():
            used = {"FP32": event.fp32, "BF16": event.bf16, "FP16": event.fp16, "FP8": event.fp8}
            names = " ".join(name for name, on in used.items() if on)
            yield f"Using precision(s): {names or 'none'}"
            for memory in event.gpu_memory_used:
                yield f"Using {memory.memory_mb} MB on GPU #{memory.gpu_idx}"
        case Progress():
            yield _progress(event)
        case Worker(state="killed" | "crashed" | "hung"):
            how = f" ({event.signal})" if event.signal else ""
            yield f"! GPU {event.gpu_idx}: worker {event.pid} {event.state}{how}"
        case WrongResult() | WrongBytes() | WrongDigest():
            yield f"! GPU {event.gpu_idx}: wrong result in {event}"
        case RailTest():
            yield round_line(event)
        case Xid():
            yield f"! GPU {event.gpu_idx}: {xid.describe(event.xid)}"
        case Incident(gpu_idx=int()) if event.code.severity == "unhealthy":
            yield f"! GPU {event.gpu_idx}: {event.message}"


def _speed(sample: Sample) -> str:
    if sample.nops:
        return f"{sample.nops} ({sample.flops // 10**9} Gflops/s)"
    return f"{sample.check} check" if sample.check else "no work"


def _progress(event: Progress) -> str:
    columns = {
        "": map(_speed, event.gpus),
        "Temperatures: ": (figure(gpu.temp_celsius, "°C") for gpu in event.gpus),
        "Throttling: ": (
            "n/a" if gpu.throttled_s is None else THROTTLES[gpu.throttle_reason]
            for gpu in event.gpus
        ),
        "Power: ": (figure(gpu.power_w, " W") for gpu in event.gpus),
    }
    shown = (title + " - ".join(cells) for title, cells in columns.items())
    checks = dict.fromkeys(gpu.check for gpu in event.gpus if gpu.check)
    return " | ".join([*shown, " ".join([f"{event.second} s", *checks])])
