"""A run's readings over time, thinned to a fixed number of points however long it is."""

import math
from dataclasses import dataclass, field
from statistics import fmean

from gpu_fryer.records.conclusions import Finding
from gpu_fryer.records.events import Progress, Run, Sample

_MAX_POINTS_OF_ALL_GPUS = 4800
_MAX_POINTS = 600


@dataclass
class Track:
    """One GPU's points. A gap is NaN. Speed is the lowest of its stretch, so that a dip shows."""

    seconds: list[int] = field(default_factory=list)
    tflops: list[float] = field(default_factory=list)
    power_w: list[float] = field(default_factory=list)
    temp_celsius: list[float] = field(default_factory=list)
    sm_clock_mhz: list[float] = field(default_factory=list)
    throttled: list[bool] = field(default_factory=list)
    marks: dict[str, int] = field(default_factory=dict)
    waiting: list[Sample] = field(default_factory=list)

    def close_stretch(self, second: int) -> None:
        samples, self.waiting = self.waiting, []
        if not samples:
            return
        speeds = [s.flops / 1e12 for s in samples if s.nops and not s.check]
        self.seconds.append(second)
        self.tflops.append(min(speeds, default=math.nan))
        self.power_w.append(fmean([s.power_w for s in samples if s.power_w] or [math.nan]))
        self.temp_celsius.append(max(s.temp_celsius or 0 for s in samples) or math.nan)
        self.sm_clock_mhz.append(
            fmean([s.sm_clock_mhz for s in samples if s.sm_clock_mhz] or [math.nan])
        )
        self.throttled.append(any(s.throttle_reason for s in samples))


class Series:
    def __init__(self, run: Run, gpu_indices: list[int]) -> None:
        self.tracks = {index: Track() for index in gpu_indices}
        points = min(_MAX_POINTS, _MAX_POINTS_OF_ALL_GPUS // max(len(gpu_indices), 1))
        self.stretch_s, self.second = max(math.ceil(run.duration_s / points), 1), 0

    def add(self, event: Progress) -> bool:
        """Returns whether that completed a point."""
        self.second = event.second
        for sample in event.gpus:
            self.tracks[sample.gpu_idx].waiting.append(sample)
        if complete := event.second % self.stretch_s == 0:
            self.flush()
        return complete

    def mark(self, findings: list[Finding]) -> None:
        """Note when each finding arose. One that no longer applies is dropped."""
        for index, track in self.tracks.items():
            codes = [finding.code.value for finding in findings if finding.gpu_idx == index]
            track.marks = {code: track.marks.get(code, self.second) for code in codes}

    def flush(self) -> None:
        for track in self.tracks.values():
            track.close_stretch(self.second)
