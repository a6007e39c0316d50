"""The live screen's picture. Outside text goes in as Text, so it cannot be taken for markup."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from gpu_fryer.output.live_text import THROTTLES
from gpu_fryer.output.text import drill_mark, figure, node_name, printable, sparkline, who
from gpu_fryer.records.codes import Code
from gpu_fryer.records.conclusions import Finding, status_of
from gpu_fryer.records.events import Run, Sample

STYLES = {
    "healthy": "green",
    "warning": "yellow",
    "inconclusive": "yellow",
    "unhealthy": "bold red",
}
_HEADINGS = ("GPU", "TFLOPS", "", "Power W", "Core", "Mem", "MHz", "Throttle", "Errs", "State")
_WIDTHS = (3, 6, 0, 9, 4, 4, 4, 11, 4, 10)
MAX_SPARKS = 120


@dataclass
class GpuLine:
    sample: Sample
    worker: str = "waiting"
    errors: int = 0
    flops: Sequence[int] = ()


class Frame(NamedTuple):
    run: Run
    second: int
    started: bool
    rows: list[GpuLine]
    findings: list[Finding]
    model: str


def power(watts: float | None, limit_w: float | None) -> str:
    return f"{watts:.0f}/{limit_w:.0f}" if watts and limit_w else figure(watts)


def _line(words: str, style: str = "") -> Text:
    return Text(printable(words), style, no_wrap=True, overflow="ellipsis")


def _progress(run: Run, second: int, rows: Sequence[GpuLine], started: bool) -> Table:
    checks = dict.fromkeys(row.sample.check for row in rows if row.sample.check)
    doing = ", ".join(checks) or ("burn" if run.burn_s else "waiting")
    if not started or second >= run.duration_s - 1:
        doing = "finishing" if started else "starting"
    grid = Table.grid(padding=(0, 1), expand=True)
    grid.add_column(width=12, no_wrap=True)
    grid.add_column(ratio=1)
    grid.add_column(no_wrap=True)
    left = f"{timedelta(seconds=run.duration_s - second)} left"
    grid.add_row(
        _line(doing, "bold"), ProgressBar(run.duration_s, second, complete_style="cyan"), left
    )
    return grid


def _state(row: GpuLine, findings: Sequence[Finding]) -> str:
    """In words, as not everyone sees colour."""
    its = [finding for finding in findings if finding.gpu_idx == row.sample.gpu_idx]
    if any(finding.code is Code.GPU_LOST for finding in its):
        return "LOST"
    if any(finding.severity == "unhealthy" for finding in its):
        return "FAILED"
    if row.worker == "ready" and (row.sample.check or row.sample.nops):
        return row.sample.check or "burn"
    return "not tested" if row.worker == "waiting" and status_of(its) != "healthy" else row.worker


def _gpus(rows: Sequence[GpuLine], findings: Sequence[Finding], width: int) -> Table:
    spark_width = max(width - sum(_WIDTHS) - len(_WIDTHS) + 1, 1)
    table = Table(box=None, padding=(0, 1, 0, 0), pad_edge=False)
    for heading, column_width in zip(_HEADINGS, _WIDTHS, strict=True):
        left = heading in ("", "Throttle", "State")
        table.add_column(
            heading,
            width=column_width or spark_width,
            no_wrap=True,
            justify="left" if left else "right",
        )
    severity = {finding.gpu_idx: finding.severity for finding in reversed(findings)}
    best = max((flops for row in rows for flops in row.flops), default=0)
    for row in rows:
        sample, style = row.sample, STYLES.get(severity.get(row.sample.gpu_idx, ""), "")
        throttle = THROTTLES[sample.throttle_reason] if sample.throttle_reason else "-"
        table.add_row(
            Text(str(sample.gpu_idx), style),
            Text(figure(sample.flops / 1e12 if sample.nops else None, decimals=1), style),
            Text(sparkline(row.flops[-spark_width:], 0, best), style or "cyan"),
            power(sample.power_w, sample.power_limit_w),
            figure(sample.temp_celsius, "°"),
            figure(sample.memory_temp_celsius, "°"),
            figure(sample.sm_clock_mhz),
            Text(
                "n/a" if sample.throttled_s is None else throttle,
                "bold red" if sample.throttle_reason else "",
            ),
            Text(str(min(row.errors, 9999)), "bold red" if row.errors else ""),
            Text(_state(row, findings), style),
        )
    return table


def picture(frame: Frame, width: int, height: int) -> RenderableType:
    run, second, started, rows, findings, model = frame
    notice = drill_mark(run.simulated, run.injected)
    title = _line(f"{notice}gpu-fryer on {node_name(run)}: {len(rows)} x {model}", "bold")
    if len(rows) > height - 4:  # not all fit, so those with a finding come first
        named = {finding.gpu_idx for finding in findings}
        rows = sorted(rows, key=lambda row: row.sample.gpu_idx not in named)[: max(height - 4, 1)]
    room = max(height - len(rows) - 3, 1)
    shown = findings if len(findings) <= room else findings[: room - 1]
    lines = [_line(f"{who(f)} {f.code.value}: {f.message}", STYLES[f.severity]) for f in shown]
    if len(shown) < len(findings):
        lines.append(_line(f"and {len(findings) - len(shown)} more findings"))
    return Group(title, _progress(run, second, rows, started), _gpus(rows, findings, width), *lines)
