"""Each GPU's past runs, as text."""

from collections.abc import Iterator

from gpu_fryer.output.text import figure, full_uuid, sparkline
from gpu_fryer.state import known_node
from gpu_fryer.state.history import HistoryEntry, Past

_MAX_SPARKS = 60
# The sparkline spans this share of the best speed, so that noise stays flat and drift shows.
_SPARK_RANGE = 0.2


def lines(uuid: str, past: Past, most_rows: int) -> Iterator[str]:
    points = past.points
    passed = sum(point.status == "healthy" for point in points)
    where = f"{points[-1].name or 'unknown'} on {points[-1].host}, " if points else ""
    if uuid.startswith(known_node.PREFIX):
        yield f"Node {uuid.removeprefix(known_node.PREFIX)}:"
    else:
        yield f"{full_uuid(uuid)}: {where}{passed} of {len(points)} runs healthy"
    measured = [speed for point in points for speed in point.speeds]
    if measured:
        workload = measured[-1].workload
        flops = [speed.flops for speed in measured if speed.workload == workload][-_MAX_SPARKS:]
        sparks = sparkline(flops, (1 - _SPARK_RANGE) * max(flops), max(flops))
        trend = f"{flops[0] / 1e12:.1f} {sparks} {flops[-1] / 1e12:.1f} TFLOPS"
        yield f"  {workload.precision}, {workload.duration_s} s: {trend}"
    rows = [
        f"{each.at}  {'cleared':12}  {' '.join(each.codes)} by {each.user}: {each.reason}"
        for each in past.clears[-most_rows:]
    ]
    for row in sorted([*map(_row, points[-most_rows:]), *rows], key=lambda row: row.split()[0]):
        yield f"  {row}"


def _row(point: HistoryEntry) -> str:
    speeds = ", ".join(f"{s.workload.precision} {s.flops / 1e12:.1f}" for s in point.speeds)
    sensors = f"{figure(point.temp_max, '°C'):>5}  {figure(point.power_w, ' W'):>6}"
    row = f"{point.started_at}  {point.status:12}  {speeds or 'no burn':11}  {sensors}"
    return f"{row}  {' '.join(point.codes)}".rstrip()
