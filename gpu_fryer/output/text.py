"""Formatting names, figures and outside text, for every output."""

from collections.abc import Iterable, Iterator, Sequence

from gpu_fryer.records.conclusions import Finding
from gpu_fryer.records.events import (
    Run,
)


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
