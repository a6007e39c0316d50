"""One GPU's speed in one precision: over the whole run, and at its slowest."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from gpu_fryer.evidence import limits
from gpu_fryer.records.events import Sample, Work


def power_share(limit_w: float | None, other_limit_w: float | None) -> float:
    """Speed falls by less than the power limit does, so this share of it is a safe floor."""
    return min(limit_w / other_limit_w, 1) if limit_w and other_limit_w else 1


@dataclass(slots=True)
class Rate:
    flop: float = 0
    seconds: float = 0

    @property
    def flops(self) -> float:
        return self.flop / self.seconds if self.seconds else 0


@dataclass(slots=True)
class Speed:
    """`own` is the part in which the GPU had work queued, and no other process was using it."""

    overall: Rate = field(default_factory=Rate)
    own: Rate = field(default_factory=Rate)
    limit_total_w: float = 0
    limit_count: int = 0

    def add(self, work: Work, sample: Sample) -> None:
        self.overall.flop += work.flop
        self.overall.seconds += work.seconds
        if not sample.shared:
            self.own.flop += work.fed_flop
            self.own.seconds += work.fed_s
        if sample.power_limit_w:
            self.limit_total_w += sample.power_limit_w
            self.limit_count += 1

    @property
    def power_limit_w(self) -> float | None:
        return self.limit_total_w / self.limit_count if self.limit_count else None

    @classmethod
    def of(cls, seconds: Iterable[tuple[Work, Sample]]) -> "Speed":
        speed = cls()
        for work, sample in seconds:
            speed.add(work, sample)
        return speed


class Span(NamedTuple):
    """A GPU's own speed in a part of the run."""

    flops: float
    power_limit_w: float | None
    end_s: int

    @property
    def flops_per_watt(self) -> float:
        """Spans are ranked by this, so that a lowered power limit hides no other slowness."""
        return self.flops / (self.power_limit_w or 1)


class Lag(NamedTuple):
    """The stretch in which a GPU was furthest behind a peer."""

    share: float
    own: Span
    peers: Span


class SpeedTally:
    def __init__(self, window_s: int) -> None:
        self.whole = Speed()
        self.window_s = window_s
        self.dip: Span | None = None
        """The median second of its slowest window after the first."""
        self.slowest_stretch: Span | None = None
        self.fastest_stretch: Span | None = None
        self.lags: dict[int, Lag] = {}
        """By the peer's index."""
        self._early: list[tuple[Work, Sample]] = []
        self._late: deque[tuple[Work, Sample]] = deque(maxlen=window_s)
        self._late_speeds: deque[tuple[float, float, float]] = deque(maxlen=window_s)
        """Per watt, in all, and the power limit. A second that is not its own counts as fast."""
        self._limit_w: float | None = None
        self._dip_flops_per_watt = math.inf
        self._totals: deque[tuple[float, float, float, int]] = deque()

    def add(self, work: Work, sample: Sample, second: int) -> None:
        self.whole.add(work, sample)
        # A little work, left over from a change of precision, must not count as a whole second.
        if second <= limits.SETTLE_S or work.seconds < 0.5:
            return
        self._limit_w = sample.power_limit_w or self._limit_w
        if len(self._early) < self.window_s:
            self._early.append((work, sample))
            return
        self._late.append((work, sample))
        own = work.fed_s >= 0.5 and not sample.shared
        flops = work.fed_flop / work.fed_s if own else math.inf
        flops_per_watt = flops / (self._limit_w or 1)
        self._late_speeds.append((flops_per_watt, flops, self._limit_w or 0))
        # Only a second that is slower than the dip can take the median below it.
        may_be_lower = flops_per_watt < self._dip_flops_per_watt or not self.dip
        if may_be_lower and len(self._late) == self.window_s:
            flops_per_watt, flops, limit_w = sorted(self._late_speeds)[self.window_s // 2]
            if flops_per_watt < self._dip_flops_per_watt:
                self.dip = Span(flops, limit_w or None, second)
                self._dip_flops_per_watt = flops_per_watt

    def early_and_late(self) -> tuple[Speed, Speed] | None:
        """Its first and its last settled window."""
        if len(self._late) < self.window_s:
            return None
        return Speed.of(self._early), Speed.of(self._late)

    def end_stretch(self, second: int) -> Span | None:
        """Its last STRETCH_S of work, if there is that much and some of it is new."""
        whole, totals = self.whole, self._totals
        if totals and whole.own.seconds < totals[-1][1] + 0.5:
            return None
        totals.append((whole.own.flop, whole.own.seconds, whole.limit_total_w, whole.limit_count))
        start_s = whole.own.seconds - limits.STRETCH_S
        while len(totals) > 1 and totals[1][1] <= start_s:
            totals.popleft()
        flop, seconds, limit_total_w, limit_count = totals[0]
        if seconds > start_s:
            return None
        readings = whole.limit_count - limit_count
        span = Span(
            (whole.own.flop - flop) / (whole.own.seconds - seconds),
            (whole.limit_total_w - limit_total_w) / readings if readings else self._limit_w,
            second,
        )
        if not self.slowest_stretch or span.flops_per_watt < self.slowest_stretch.flops_per_watt:
            self.slowest_stretch = span
        if not self.fastest_stretch or span.flops > self.fastest_stretch.flops:
            self.fastest_stretch = span
        return span


def compare_stretches(alike: dict[int, SpeedTally], second: int) -> None:
    """End a stretch on GPUs of one model, and compare each with the fastest at each power limit."""
    spans = {i: span for i, tally in alike.items() if (span := tally.end_stretch(second))}
    by_speed = sorted(spans, key=lambda index: spans[index].flops)
    for peer in {round(spans[index].power_limit_w or 0): index for index in by_speed}.values():
        if not (best := spans[peer]).flops:
            continue
        worked_s = alike[peer].whole.own.seconds
        for index, span in spans.items():
            # A peer that joined late is still cool, and so faster.
            if worked_s < min(limits.WARM_S, alike[index].whole.own.seconds - limits.STRETCH_S):
                continue
            share = span.flops / best.flops / power_share(span.power_limit_w, best.power_limit_w)
            lags = alike[index].lags
            if share < (lags[peer].share if peer in lags else 1):
                lags[peer] = Lag(share, span, best)
