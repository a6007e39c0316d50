"""Events as plain lines, while the run goes on."""

from collections.abc import Iterable, Iterator, Sequence

from gpu_fryer.nvidia import xid
from gpu_fryer.records.conclusions import Finding
from gpu_fryer.records.events import (
    DetectedGpus,
    FeatureDetection,
    Incident,
    Observation,
    Progress,
    Run,
    Sample,
    Throttle,
    Worker,
    WrongBytes,
    WrongResult,
    Xid,
)

THROTTLES: dict[Throttle | None, str] = {
    None: "None",
    "SW_THERMAL_SLOWDOWN": "Thermal SW",
    "HW_THERMAL_SLOWDOWN": "Thermal HW",
    "HW_SLOWDOWN": "HW slowdown",
    "HW_POWER_BRAKE_SLOWDOWN": "Power brake",
}


def printable(words: str) -> str:
    """Names and errors come from outside, so control characters are shown and not obeyed."""
    if words.isprintable():
        return words
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in words)


def encode(lines: Iterable[str]) -> bytes:
    return "".join(printable(line) + "\n" for line in lines).encode()


def sparkline(values: Iterable[float], low: float, high: float) -> str:
    bars, span = "▁▂▃▄▅▆▇", high - low or 1
    return "".join(bars[round(max(value - low, 0) / span * (len(bars) - 1))] for value in values)


def who(finding: Finding) -> str:
    return "Node" if finding.gpu_idx is None else f"GPU {finding.gpu_idx}"


def node_name(run: Run) -> str:
    """Slurm's name first, as that is the one to drain."""
    return run.host if run.slurm_node in (None, run.host) else f"{run.slurm_node} ({run.host})"


def cut(words: str, most_bytes: int) -> str:
    """Shortened at the end of a word, if there is one."""
    if len(data := printable(words).encode()) <= most_bytes:
        return data.decode()
    head = data[: most_bytes - len(" ...") + 1].decode(errors="ignore")
    return (head.rpartition(" ")[0] or head[:-1]) + " ..."


def full_uuid(uuid: str) -> str:
    return uuid if uuid.startswith("MIG-") else f"GPU-{uuid}"


def figure(value: float | None, unit: str = "", decimals: int = 0) -> str:
    return "n/a" if value is None else f"{value:.{decimals}f}{unit}"


def drill_mark(simulated: bool, injected: object) -> str:
    return "SIMULATED " if simulated else "DRILL " if injected else ""


def some(names: Sequence[str], most: int) -> str:
    more = [f"and {len(names) - most} more"] if len(names) > most else []
    return ", ".join([*names[:most], *more])


def drill_notice(run: Run) -> Iterator[str]:
    if run.simulated:
        yield "SIMULATED: these GPUs are simulated on the CPU, and no hardware is tested."
    if run.injected:
        yield f"DRILL: faults are injected ({', '.join(run.injected)})."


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
        case WrongResult() | WrongBytes():
            yield f"! GPU {event.gpu_idx}: wrong result in {event}"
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
