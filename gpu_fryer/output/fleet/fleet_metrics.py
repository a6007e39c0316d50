"""The fleet view as metrics."""

from collections.abc import Iterator

from gpu_fryer.fleet.view import Fleet
from gpu_fryer.output.metrics import MetricSample, exposition, one_of


def _points(fleet: Fleet) -> Iterator[MetricSample]:
    yield from one_of("fleet_verdict", fleet.summary.status)
    for row in reversed(fleet.rows):  # so that a node's worst row is set last
        yield from one_of("fleet_node_verdict", row.status, node=row.node)
        for found in row.findings:
            labels: dict[str, str | None] = {"code": found.code.value, "severity": found.severity}
            yield "fleet_finding", {"node": row.node, **labels}, 1


def render(fleet: Fleet) -> bytes:
    return exposition(_points(fleet), fleet.summary.simulated or fleet.summary.injected)
