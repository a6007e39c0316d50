"""The fleet view as lines. The page shows the same cells."""

from collections import Counter
from collections.abc import Iterator, Sequence

from gpu_fryer.checks import FIGURES
from gpu_fryer.fleet.measures import measure
from gpu_fryer.fleet.rows import TEMPERATURE, TFLOPS, NodeRow
from gpu_fryer.fleet.view import Distribution, Fleet, Model, Summary
from gpu_fryer.output import summary
from gpu_fryer.output.text import drill_mark, printable, some

HEADINGS = (
    "Node",
    "Status",
    "GPUs",
    "TFLOPS",
    "Core °C",
    *(f"{figure.heading} GB/s" for _, figure in FIGURES),
    "Findings",
)
SPREAD_HEADINGS = ("Least", "5%", "Median", "95%", "Most")
NOTE = "GPUs: passed of all. Each figure is that of the node's worst GPU. Bandwidths are peaks."
_BARS = " ▁▂▃▄▅▆▇"
_MAX_NAMED = 5


def banner(fleet: Summary) -> str:
    notice = drill_mark(fleet.simulated, fleet.injected)
    counts = ", ".join(f"{count} {status}" for status, count in fleet.nodes.items() if count)
    size = f"{sum(fleet.nodes.values())} node(s) with {fleet.gpus} GPU(s)"
    return f"{notice}{fleet.status.upper()}: {size}: {counts}"


def causes(row: NodeRow) -> str:
    if row.job and not row.gpus and row.job.state not in ("COMPLETED", "FAILED"):
        return f"{row.findings[0].code.value} ({row.job.state})"
    of_the_node = dict.fromkeys(f.code.value for f in row.findings if f.gpu_idx is None)
    of_gpus = summary.causes(f for f in row.findings if f.gpu_idx is not None)
    return ", ".join(filter(None, [of_gpus, *of_the_node]))


def cells(row: NodeRow) -> list[str]:
    def worst(name: str) -> str:
        named = (each for gpu in row.gpus for each in gpu.figures.items())
        values = [v for key, v in named if name == (TFLOPS if key.endswith(TFLOPS) else key)]
        return f"{(max if name == TEMPERATURE else min)(values):.0f}" if values else "-"

    passed = sum(gpu.status == "healthy" for gpu in row.gpus)
    figures = map(worst, (TFLOPS, TEMPERATURE, *(figure.key for _, figure in FIGURES)))
    gpus = f"{passed}/{len(row.gpus)}" if row.gpus else "-"
    return [row.node, row.status, gpus, *figures, causes(row)]


def spread_cells(name: str, spread: Distribution) -> list[str]:
    values = (spread.least, spread.p5, spread.median, spread.p95, spread.most)
    return [f"{measure(name).title}, {measure(name).unit}", *(f"{value:.1f}" for value in values)]


def model_title(model: Model) -> str:
    return f"{model.gpus} x {model.name or 'unknown'}" + " (simulated)" * model.simulated


def settings(model: Model) -> Iterator[str]:
    for setting, counts in model.settings.items():
        if counts:
            values = [f"{value} ({count})" for value, count in counts.items()]
            yield f"{setting}: {some(values, _MAX_NAMED)}"


def remarks(fleet: Summary) -> Iterator[str]:
    if fleet.superseded:
        yield f"Left out: {fleet.superseded} record(s) that a later run or a copy supersedes"
    if fleet.passed_over:
        yield f"Passed over, as no records: {some(fleet.passed_over, _MAX_NAMED)}"


def across_nodes(rows: Sequence[NodeRow]) -> Iterator[str]:
    burnt = [row for row in rows if row.duration_s]
    if len({row.node for row in burnt}) > 1:
        compared = [gpu.compared for row in burnt for gpu in row.gpus]
        why = "" if all(compared) else " (that needs the same --seed, model and software)"
        yield f"Results compared between nodes: {sum(compared)} of {len(compared)} GPUs{why}"
    for gbps, count in Counter(row.all_reduce_gbps for row in rows if row.all_reduce_gbps).items():
        yield f"All-reduce over {count} nodes: bus bandwidth {gbps:.3g} GB/s"


def sources(row: NodeRow) -> Iterator[str]:
    if row.record:
        yield f"Record: {row.record}" + (f" ({row.started_at})" if row.started_at else "")
    if row.job and row.job.log:
        yield f"Log: {row.job.log} ({row.job})"


def _table(rows: Sequence[Sequence[str]], left_columns: int) -> Iterator[str]:
    """The last column is free text."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for *row, last in rows:
        padded = (
            cell.ljust(width) if column < left_columns else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=False))
        )
        yield "  ".join([*padded, last]).rstrip()


def _histogram(counts: list[int]) -> str:
    """Rounded up, so that a single GPU shows."""
    top = len(_BARS) - 1
    return "".join(_BARS[-(-count * top // max(counts))] for count in counts if len(counts) > 1)


def lines(fleet: Fleet) -> Iterator[str]:
    yield banner(fleet.summary)
    yield ""
    yield from _table([HEADINGS, *map(cells, fleet.rows)], left_columns=2)
    yield NOTE
    yield from across_nodes(fleet.rows)
    for model in fleet.models:
        yield ""
        spreads = (
            [*spread_cells(name, spread), _histogram(spread.histogram)]
            for name, spread in model.figures.items()
        )
        yield from _table([[model_title(model), *SPREAD_HEADINGS, ""], *spreads], left_columns=1)
        yield from settings(model)
    for row in fleet.rows:
        if row.findings:
            yield from ("", f"{row.node}: {row.status}")
            for finding in row.findings:
                yield from summary.finding_lines(finding)
            yield from (f"  {line}" for line in sources(row))
            yield from (f"  | {line}" for line in row.last_lines)
    yield ""
    yield from remarks(fleet.summary)
    yield summary.HEADLINES[fleet.summary.status]
    for status, nodes in fleet.summary.hostlists.items():
        if nodes and status != "healthy":
            yield f"  {status}: {nodes}"
