"""Metrics for node-exporter's textfile collector."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import get_args

from prometheus_client import CollectorRegistry, Gauge, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from gpu_fryer.evidence.run import Evidence
from gpu_fryer.files import is_stream, replace_file
from gpu_fryer.output.sink import FileSink, Warn
from gpu_fryer.output.text import printable
from gpu_fryer.records.conclusions import Conclusion, GpuResult, Verdict
from gpu_fryer.records.events import FaultSeen, Observation, Status
from gpu_fryer.verdict.judge import conclude

MetricSample = tuple[str, dict[str, str | None], float | None]

_HELP = {
    "verdict": "1 for the status of the node in the last run.",
    "finished_timestamp_seconds": "When the last run ended.",
    "last_burn_timestamp_seconds": "The last burn of the GPU that has gone longest without one.",
    "load_seconds": "How long the last burn held the GPUs under load.",
    "finding": "1 for each finding of the last run. The gpu label is empty for the node.",
    "gpu_info": "What the GPU is.",
    "gpu_verdict": "1 for the status of the GPU in the last run.",
    "gpu_flops": "Checked floating-point operations per second in the burn.",
    "gpu_bandwidth_bytes_per_second": "Mean bandwidth in a check.",
    "gpu_wrong_results": "Results that were wrong in a check.",
    "gpu_temperature_max_celsius": "The highest temperature.",
    "gpu_power_watts": "Mean power in the burn.",
    "gpu_power_limit_watts": "Mean power limit.",
    "gpu_sm_clock_hertz": "Mean SM clock in the burn.",
    "fleet_verdict": "1 for the status of the fleet.",
    "fleet_node_verdict": "1 for the status of the node in the fleet view.",
    "fleet_finding": "1 for each kind of finding against the node.",
}
# `status` measures none of these, and leaves those of the last burn in the file.
_OF_THE_BURN = (
    *("load_seconds", "gpu_flops", "gpu_bandwidth_bytes_per_second", "gpu_wrong_results"),
    *("gpu_power_watts", "gpu_sm_clock_hertz"),
)


def one_of(name: str, status: Status, **labels: str) -> Iterator[MetricSample]:
    return ((name, {**labels, "status": each}, each == status) for each in get_args(Status))


def _figures(result: GpuResult) -> Iterator[MetricSample]:
    for precision, flops in result.flops_by_precision.items():
        yield "gpu_flops", {"precision": precision}, flops
    if result.products_checked:
        yield "gpu_wrong_results", {"check": "burn"}, result.products_wrong
    for check, done in result.checks.items():
        yield "gpu_wrong_results", {"check": check}, done.wrong
        for kind, rate in done.bandwidths.items():
            yield (
                "gpu_bandwidth_bytes_per_second",
                {"check": check, "kind": kind},
                rate.mean_bytes_per_s,
            )
    yield "gpu_temperature_max_celsius", {"sensor": "core"}, result.burn_result.temp_max
    yield "gpu_temperature_max_celsius", {"sensor": "memory"}, result.memory_temp_max
    yield "gpu_power_watts", {}, result.power_avg_w
    yield "gpu_power_limit_watts", {}, result.power_limit_w
    yield "gpu_sm_clock_hertz", {}, result.sm_clock_avg_mhz and result.sm_clock_avg_mhz * 1e6


def _points(conclusion: Conclusion, evidence: Evidence) -> Iterator[MetricSample]:
    results, _, verdict = conclusion
    yield from one_of("verdict", verdict.status)
    yield "load_seconds", {}, results.seconds
    finished_at = evidence.ended_at
    if evidence.run and not finished_at:
        finished_at = datetime.fromisoformat(evidence.run.started_at).timestamp() + results.seconds
    yield "finished_timestamp_seconds", {}, finished_at
    gpus = evidence.gpus.values()
    ages_s = [gpu.last_burn.age_s for gpu in gpus if gpu.last_burn and not gpu.setup]
    ages_s += [0 for gpu in gpus if gpu.setup]
    if finished_at and gpus:
        yield "last_burn_timestamp_seconds", {}, finished_at - max(ages_s, default=finished_at)
    whose = {gpu.gpu_idx: {"gpu": str(gpu.gpu_idx), "uuid": gpu.uuid} for gpu in verdict.gpus}
    for found in verdict.findings:
        who = {"gpu": None, "uuid": None} if found.gpu_idx is None else whose[found.gpu_idx]
        yield "finding", {**who, "code": found.code.value, "severity": found.severity}, 1
    for judged, result in zip(verdict.gpus, results.gpus, strict=True):
        gpu = evidence.gpus[judged.gpu_idx].info
        info = {"name": gpu.name, "serial": gpu.serial, "pci_address": gpu.pci_address}
        points: Iterable[MetricSample] = [
            ("gpu_info", info, 1),
            *one_of("gpu_verdict", judged.status),
            *_figures(result),
        ]
        yield from ((name, whose[gpu.index] | labels, value) for name, labels, value in points)


def _of_the_last_burn(path: Path, verdict: Verdict) -> Iterator[MetricSample]:
    uuids = {None, *(gpu.uuid for gpu in verdict.gpus)}
    with suppress(OSError, ValueError):
        content = path.read_text() if path.is_file() and not is_stream(path) else ""
        for family in list(text_string_to_metric_families(content)):
            name = family.name.removeprefix("gpu_fryer_")
            for sample in family.samples if name in _OF_THE_BURN else ():
                labels: dict[str, str | None] = {**sample.labels}
                same_kind = labels.pop("drill", None) == str(verdict.simulated).lower()
                if same_kind and labels.get("uuid") in uuids:
                    yield name, labels, sample.value


def render(conclusion: Conclusion, evidence: Evidence, path: Path) -> bytes:
    verdict, points = conclusion.verdict, list(_points(conclusion, evidence))
    if evidence.run and not evidence.run.duration_s:
        points = [point for point in points if point[0] not in _OF_THE_BURN]
        points += _of_the_last_burn(path, verdict)
    return exposition(points, verdict.simulated or bool(verdict.injected))


def exposition(points: Iterable[MetricSample], drill: bool) -> bytes:
    """A figure that is unknown has no series."""
    registry, gauges = CollectorRegistry(), dict[str, Gauge]()
    for name, labels, value in points:
        if value is None:
            continue
        if name not in gauges:
            gauges[name] = Gauge(
                f"gpu_fryer_{name}", _HELP[name], ["drill", *labels], registry=registry
            )
        gauges[name].labels(
            str(drill).lower(), *(printable(label or "") for label in labels.values())
        ).set(value)
    return generate_latest(registry)


class MetricsFile(FileSink):
    close_timeout_s = 10.0

    def __init__(self, path: Path, warn: Warn, live: bool) -> None:
        super().__init__("the metrics file", path, warn)
        self._live = live

    def notice(self, event: Observation, evidence: Evidence) -> None:
        """A fault can take the node down, and must not leave the last pass standing."""
        if self._live and isinstance(event, FaultSeen):
            so_far = render(conclude(evidence), evidence, self.path)
            self.submit(partial(replace_file, self.path, so_far, shared=True))

    def write(self, conclusion: Conclusion, evidence: Evidence) -> None:
        replace_file(self.path, render(conclusion, evidence, self.path), shared=True)
