"""The fleet view: every node with the worst first, each model's spread, and one verdict. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple, get_args

from msgspec import UNSET, Struct
from msgspec.structs import replace

from gpu_fryer import hostlist
from gpu_fryer.fleet import vote
from gpu_fryer.fleet.measures import SETTINGS
from gpu_fryer.fleet.outliers import outliers
from gpu_fryer.fleet.rows import TFLOPS, GpuRow, NodeRow
from gpu_fryer.records.base import Tagged
from gpu_fryer.records.conclusions import EXIT_CODES
from gpu_fryer.records.events import SCHEMA, Status

WORST_FIRST: list[Status] = list(reversed(get_args(Status)))
_BINS = 20


class Distribution(Struct):
    gpus: int
    least: float
    p5: float
    median: float
    p95: float
    most: float
    histogram: list[int]
    """Counts in equal steps from the least to the most."""


class Model(Tagged, tag="model"):
    name: str | None
    simulated: bool
    gpus: int
    figures: dict[str, Distribution]
    settings: dict[str, dict[str, int]]
    """How many GPUs have each value."""


class Summary(Tagged, tag="fleet", kw_only=True):
    schema: int = SCHEMA
    status: Status
    simulated: bool
    injected: bool
    gpus: int
    nodes: dict[Status, int]
    hostlists: dict[Status, str]
    superseded: int
    passed_over: list[str]


class Fleet(NamedTuple):
    rows: list[NodeRow]
    models: list[Model]
    summary: Summary

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.summary.status]


def view(given: Sequence[NodeRow], superseded: int = 0, passed_over: Sequence[str] = ()) -> Fleet:
    rows = [replace(row) for row in given]
    vote.apply(rows)
    for row, code, message in list(outliers(rows)):
        row.find(code, message)
    for row in rows:
        row.precedence = UNSET
    return summarize(rows, superseded, passed_over)


def summarize(rows: list[NodeRow], superseded: int = 0, passed_over: Sequence[str] = ()) -> Fleet:
    rows.sort(key=_badness)
    status_of = {row.node: row.status for row in reversed(rows)}
    nodes = {s: [node for node, status in status_of.items() if status == s] for s in WORST_FIRST}
    summary = Summary(
        status=rows[0].status if rows else "inconclusive",
        simulated=any(row.simulated for row in rows),
        injected=any(row.injected for row in rows),
        gpus=len({(row.node, gpu.uuid or gpu.gpu_idx) for row in rows for gpu in row.gpus}),
        nodes={status: len(names) for status, names in nodes.items()},
        hostlists={status: hostlist.fold(names) for status, names in nodes.items()},
        superseded=superseded,
        passed_over=list(passed_over),
    )
    return Fleet(rows, list(_models(rows)), summary)


def _badness(row: NodeRow) -> tuple[int, int, list[str]]:
    grave = sum(row.status in (finding.severity, "healthy") for finding in row.findings)
    return WORST_FIRST.index(row.status), -grave, hostlist.natural(row.node)


def _models(rows: Sequence[NodeRow]) -> Iterator[Model]:
    models: defaultdict[tuple[str | None, bool], list[tuple[NodeRow, GpuRow]]] = defaultdict(list)
    for row in rows:
        for gpu in row.gpus:
            models[gpu.name, row.simulated].append((row, gpu))
    for (name, simulated), gpus in sorted(models.items(), key=lambda item: -len(item[1])):
        figures = defaultdict(list)
        for _, gpu in gpus:
            for measure, value in gpu.figures.items():
                figures[measure].append(value)
        speeds_first = sorted(figures, key=lambda measure: not measure.endswith(TFLOPS))
        settings = {
            setting: dict(Counter(filter(None, (read(*each) for each in gpus))).most_common())
            for setting, read in SETTINGS.items()
        }
        spreads = {measure: _spread(figures[measure]) for measure in speeds_first}
        yield Model(name, simulated, len(gpus), spreads, settings)


def _spread(values: list[float]) -> Distribution:
    values.sort()
    least, most, tail = values[0], values[-1], len(values) // 20
    bins = Counter(min(int((v - least) / (most - least or 1) * _BINS), _BINS - 1) for v in values)
    histogram = [bins[number] for number in range(_BINS if most > least else 1)]
    middle = round(median(values), 1)
    return Distribution(
        len(values), least, values[tail], middle, values[-1 - tail], most, histogram
    )
