"""The live screen. Events change its state; only its own thread touches the terminal."""

import os
import signal
import threading
from dataclasses import replace

from rich.console import Console
from rich.live import Live

from gpu_fryer.evidence.run import Evidence
from gpu_fryer.output.screen.closing import closing
from gpu_fryer.output.screen.layout import MAX_SPARKS, Frame, GpuLine, picture
from gpu_fryer.output.sink import Sink, Warn
from gpu_fryer.records.codes import Code
from gpu_fryer.records.conclusions import Conclusion
from gpu_fryer.records.events import (
    CheckResult,
    DetectedGpus,
    Digest,
    DriverState,
    FeatureDetection,
    Observation,
    Progress,
    Sample,
    Worker,
)
from gpu_fryer.verdict.judge import conclude


def _in_background() -> bool:
    try:
        return os.tcgetpgrp(1) != os.getpgrp()
    except OSError:  # it is not the controlling terminal, and has no foreground
        return False


class Screen(Sink):
    def __init__(self, warn: Warn) -> None:
        super().__init__("standard output", warn)
        self._console = Console(file=os.fdopen(1, "w", encoding="utf-8", closefd=False))
        # On the alternate screen each frame is drawn afresh, so a resize leaves nothing behind.
        self._live = Live(
            console=self._console,
            screen=True,
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._rows: dict[int, GpuLine] = {}
        self._started = False
        signal.signal(signal.SIGTSTP, self._suspend)
        self._frame: Frame | None = None

    def notice(self, event: Observation, evidence: Evidence) -> None:
        match event:
            case DetectedGpus():
                self._rows = {index: GpuLine(Sample(gpu_idx=index)) for index in evidence.gpus}
            case FeatureDetection():
                self._started = True
            case Worker():
                self._rows[event.gpu_idx].worker = event.state
            case Progress():
                for sample in event.gpus:
                    row = self._rows[sample.gpu_idx]
                    row.sample = sample
                    if not sample.check:
                        row.flops = [*row.flops[-MAX_SPARKS:], sample.flops]
            case Digest() | CheckResult() | DriverState():
                return  # these come in bursts, and the next second shows what they change
        if not (run := evidence.run) or not self._rows or evidence.ended:
            return
        findings = [f for f in conclude(evidence).verdict.findings if f.code is not Code.CUT_OFF]
        rows = [
            replace(row, errors=sum(map(evidence.gpus[index].wrong_count, run.checks)))
            for index, row in self._rows.items()
        ]
        models = dict.fromkeys(gpu.info.name or "unknown" for gpu in evidence.gpus.values())
        self._frame = Frame(
            run, evidence.seconds, self._started, rows, findings, " / ".join(models)
        )
        self.submit(self._draw, routine=True)

    def _draw(self) -> None:
        """Only the newest frame, however many came while the terminal was stopped."""
        frame, self._frame = self._frame, None
        if not frame or _in_background():
            return
        try:
            self._live.start()
            self._live.update(picture(frame, *self._console.size), refresh=True)
        except Exception as error:  # the thread must live to restore the terminal
            self._live.update(
                f"The screen could not be drawn: {type(error).__name__}", refresh=True
            )

    def _suspend(self, *_: object) -> None:
        """On Ctrl-Z, hand the terminal back as it was. The next frame takes it again."""
        restored = threading.Event()
        self.submit(self._live.stop)
        self.submit(restored.set)
        restored.wait(0.5)
        signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, self._suspend)

    def conclude(self, conclusion: Conclusion, evidence: Evidence) -> None:
        self.submit(self._live.stop)
        self.submit(lambda: self._console.print(*closing(conclusion, evidence), sep="\n"))

    def close(self, timeout_s: float) -> bool:
        self.submit(self._live.stop)  # also if there was no verdict
        return super().close(timeout_s)
