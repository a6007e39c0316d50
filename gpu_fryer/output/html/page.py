"""Putting the page together, and writing it."""

import logging
import os
import tempfile
from functools import partial
from pathlib import Path

from gpu_fryer.checks import FIGURES
from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.files import replace_file
from gpu_fryer.output import network_text, summary, text
from gpu_fryer.output.html import vendor
from gpu_fryer.output.html.series import Series
from gpu_fryer.output.html.template import fill
from gpu_fryer.output.sink import FileSink, Warn
from gpu_fryer.records.conclusions import Conclusion
from gpu_fryer.records.events import DetectedGpus, Observation, Progress
from gpu_fryer.verdict import reproduction
from gpu_fryer.verdict.judge import conclude


def _peer_trouble(gpu: GpuEvidence, other: GpuEvidence) -> str | None:
    tallies = filter(None, (gpu.peers.get(other.index), other.peers.get(gpu.index)))
    return next((word for t in tallies for word in [*["wrong"] * bool(t.wrong), *t.troubles]), None)


def render(conclusion: Conclusion, evidence: Evidence, series: Series | None) -> bytes:
    results, _, verdict = conclusion
    chart, peer_gbps = None, [gbps for gpu in results.gpus for gbps in gpu.peer_gbps.values()]
    if series and series.second:
        from gpu_fryer.output.html.chart import draw

        series.flush()
        series.mark(verdict.findings)
        chart = draw(series)
    return fill(
        "report.html",
        run=evidence.run,
        node=text.node_name(evidence.run) if evidence.run else "an unknown node",
        verdict=verdict,
        results=results,
        banner=summary.banner(verdict),
        notices=list(text.drill_notice(evidence.run)) if evidence.run else [],
        driver_version=evidence.driver_version,
        gpus=[
            (evidence.gpus[g.gpu_idx], g, r)
            for g, r in zip(verdict.gpus, results.gpus, strict=True)
        ],
        chart=chart,
        stretch_s=series.stretch_s if series else 1,
        reproduction=partial(reproduction.of_the_run, evidence),
        facts=partial(vendor.facts, evidence),
        other_kernel_lines=vendor.kernel_lines(evidence, None),
        best_peer_gbps=max(peer_gbps, default=any(g.peers for g in evidence.gpus.values())),
        peer_trouble=_peer_trouble,
        network_lines=list(network_text.lines(evidence.network)),
        figures=FIGURES,
        figure_cells=summary.figure_cells,
    )


class HtmlFile(FileSink):
    close_timeout_s = 30.0

    def __init__(self, path: Path, warn: Warn) -> None:
        super().__init__("the report", path, warn)
        self._series: Series | None = None

    def notice(self, event: Observation, evidence: Evidence) -> None:
        if isinstance(event, DetectedGpus):
            self._series = Series(event.run, list(evidence.gpus))
        elif self._series and isinstance(event, Progress) and self._series.add(event):
            self._series.mark(conclude(evidence).verdict.findings)

    def write(self, conclusion: Conclusion, evidence: Evidence) -> None:
        # matplotlib needs a directory to write to, and in a container this may be the only one.
        self.path.parent.mkdir(parents=True, exist_ok=True)
        beside = self.path.parent if os.access(self.path.parent, os.W_OK) else None
        with tempfile.TemporaryDirectory(prefix=".gpu-fryer-", dir=beside) as scratch:
            os.environ.update(MPLCONFIGDIR=scratch, MPLBACKEND="svg")
            logging.getLogger("matplotlib").setLevel(logging.ERROR)
            replace_file(self.path, render(conclusion, evidence, self._series))
