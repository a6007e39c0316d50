"""Rules about speed. Slowness accuses a GPU only in seconds when it was fed and had no company."""

import math
from collections.abc import Iterator

from gpu_fryer.evidence import limits
from gpu_fryer.evidence.references import reference_for
from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.evidence.speed_tally import Rate, Span, Speed, power_share
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import Precision, Run


def _tflops(flops: float) -> str:
    return f"{flops / 1e12:.1f} TFLOPS"


def _below(rate: Rate, floor: float) -> bool:
    return rate.seconds >= limits.MIN_SPEED_S and rate.flops < floor


def _measured(rate: Rate) -> float:
    return rate.flops if rate.seconds >= limits.MIN_SPEED_S else 0


def _during(stretch: Span) -> str:
    return f"in the {limits.STRETCH_S} s of work up to second {stretch.end_s}"


def _contended(seen: GpuEvidence, what: str) -> tuple[Code, str]:
    cause = (
        "another process shared the GPU"
        if seen.shared_s
        else "the host did not keep it busy (starved of CPU, or suspended)"
    )
    return Code.SLOW_UNDER_CONTENTION, f"{what}, but {cause}"


def peers(seen: GpuEvidence, precision: Precision, evidence: Evidence) -> list[GpuEvidence]:
    """The GPUs that this one can fairly be compared with. Wrong results can come faster."""
    enough_s = limits.MIN_PEER_TIME_SHARE * seen.speeds[precision].whole.own.seconds
    return [
        other
        for other in evidence.same_model(seen)
        if not other.computed_wrongly
        and precision in other.speeds
        and other.speeds[precision].whole.overall.seconds >= max(enough_s, seen.window_s)
    ]


def _cramped(seen: GpuEvidence, other: GpuEvidence) -> bool:
    mine, theirs = seen.setup, other.setup
    if not mine or not theirs or mine.loads == theirs.loads:
        return False
    return mine.memory_bytes < limits.MIN_PEER_MEMORY_SHARE * theirs.memory_bytes


def slower_than_peers(
    seen: GpuEvidence, run: Run, evidence: Evidence
) -> Iterator[tuple[Code, str]]:
    for precision, tally in seen.speeds.items():
        speed, doubt = tally.whole, None
        others = peers(seen, precision, evidence)
        for other in sorted(others, key=lambda o: -o.speeds[precision].whole.own.flops):
            best = other.speeds[precision].whole
            share = 1 - run.tflops_tolerance / 100
            share *= power_share(speed.power_limit_w, best.power_limit_w)
            what = (
                f"{precision} ran at {_tflops(speed.overall.flops)}, against "
                f"{_tflops(best.overall.flops)} on GPU {other.gpu.index} "
                f"(tolerance {run.tflops_tolerance:g}%)"
            )
            if _below(speed.own, share * _measured(best.own)):
                if not _cramped(seen, other):
                    yield Code.LOW_FLOPS, what
                    break
                doubt = Code.SLOW_UNDER_CONTENTION, f"{what}, but it had less memory to work in"
            elif _below(speed.overall, share * best.overall.flops):
                doubt = doubt or _contended(seen, what)
        else:
            if lag := _lag(seen, precision, evidence):
                yield Code.LOW_FLOPS, lag
            elif doubt:
                yield doubt


def _lag(seen: GpuEvidence, precision: Precision, evidence: Evidence) -> str | None:
    tolerance = seen.run.tflops_tolerance
    for index, lag in sorted(seen.speeds[precision].lags.items(), key=lambda item: item[1].share):
        peer = evidence.gpus[index]
        if lag.share < 1 - tolerance / 100 and not (peer.computed_wrongly or _cramped(seen, peer)):
            return (
                f"{_during(lag.own)}, {precision} ran at {_tflops(lag.own.flops)}, against "
                f"{_tflops(lag.peers.flops)} on GPU {index} (tolerance {tolerance:g}%)"
            )
    return None


def below_minimum(seen: GpuEvidence, run: Run, evidence: Evidence) -> Iterator[tuple[Code, str]]:
    floor = (run.min_tflops or 0) * 1e12
    overall, own = seen.speed.overall, seen.speed.own
    if not _below(overall, floor):
        # The precisions take turns, so each counts as its own slowest stretch.
        slowest_flop = sum(
            (tally.slowest_stretch or tally.whole.own).flops * tally.whole.own.seconds
            for tally in seen.speeds.values()
        )
        if _below(slowest := Rate(slowest_flop, own.seconds), floor):
            what = f"for {limits.STRETCH_S} s it ran at {_tflops(slowest.flops)}"
            yield Code.LOW_FLOPS, f"{what}, below the minimum of {_tflops(floor)}"
        return
    what = f"it ran at {_tflops(overall.flops)}, below the minimum of {_tflops(floor)}"
    undisturbed = own.seconds >= limits.UNDISTURBED_SHARE * overall.seconds
    yield (Code.LOW_FLOPS, what) if undisturbed or _below(own, floor) else _contended(seen, what)


def reference_floor(seen: GpuEvidence, precision: Precision) -> float | None:
    """In FLOP/s, at the GPU's default power limit."""
    figure = reference_for(seen.gpu).speeds.get(precision)
    return figure.least * 1e12 if figure and seen.full_size else None


def _floor_at_its_limit(seen: GpuEvidence, precision: Precision, speed: Speed | Span) -> float:
    share = power_share(speed.power_limit_w, seen.gpu.default_power_limit_w)
    return share * (reference_floor(seen, precision) or 0)


def below_reference(seen: GpuEvidence, run: Run, evidence: Evidence) -> Iterator[tuple[Code, str]]:
    for precision, tally in seen.speeds.items():
        speed = tally.whole
        floor = _floor_at_its_limit(seen, precision, speed)
        what = (
            f"{precision} ran at {_tflops(speed.overall.flops)}, and the floor for its model is "
            f"{_tflops(floor)}"
        )
        if _below(speed.own, floor):
            yield Code.LOW_FLOPS, what
        elif _below(speed.overall, floor):
            yield _contended(seen, what)


def fell_below_reference(
    seen: GpuEvidence, run: Run, evidence: Evidence
) -> Iterator[tuple[Code, str]]:
    """A GPU that is slow for a part of the run can keep a fair mean, and show too small a fall."""
    for precision, tally in seen.speeds.items():
        for span in filter(None, (tally.dip, tally.slowest_stretch)):
            floor = _floor_at_its_limit(seen, precision, span)
            if span.flops < floor <= tally.whole.own.flops:
                what = f"by second {span.end_s}, {precision} had fallen to {_tflops(span.flops)}"
                yield Code.SPEED_FELL, f"{what}, and the floor for its model is {_tflops(floor)}"
                break


def fell(seen: GpuEvidence, run: Run, evidence: Evidence) -> Iterator[tuple[Code, str]]:
    small = (seen.gpu.default_power_limit_w or math.inf) <= limits.SMALL_CARD_W
    max_fall = limits.MAX_FALL_OF_SMALL_CARDS if small else limits.MAX_FALL

    def least(first: Rate, first_limit_w: float | None, limit_w: float | None) -> float:
        return (1 - max_fall) * power_share(limit_w, first_limit_w) * _measured(first)

    for precision, tally in seen.speeds.items():
        early, late = tally.early_and_late() or (Speed(), Speed())
        what = f"{precision} fell from {_tflops(early.overall.flops)} early in the run to"
        limit = f"(limit {max_fall:.0%})"
        for span in filter(None, (tally.dip, tally.slowest_stretch)):
            if span.flops < least(early.own, early.power_limit_w, span.power_limit_w):
                when = f"by second {span.end_s}"
                yield Code.SPEED_FELL, f"{what} {_tflops(span.flops)} {when} {limit}"
                break
        else:
            floor = least(early.overall, early.power_limit_w, late.power_limit_w)
            if _below(late.overall, floor) and not _below(late.own, floor):
                yield _contended(seen, f"{what} {_tflops(late.overall.flops)} at the end {limit}")


def drifted(seen: GpuEvidence, run: Run, evidence: Evidence) -> Iterator[tuple[Code, str]]:
    for speed in seen.measured_speeds():
        usual = seen.baselines.get(speed.workload)
        if usual and speed.flops < (1 - limits.MAX_DRIFT) * usual.flops:
            yield (
                Code.DRIFTED,
                (
                    f"{speed.workload.precision} ran at {_tflops(speed.flops)}, against a median "
                    f"of {_tflops(usual.flops)} in its {usual.runs} healthy runs on this load"
                ),
            )


def shared(seen: GpuEvidence, run: Run, evidence: Evidence) -> Iterator[tuple[Code, str]]:
    if seen.shared_s >= limits.MIN_SPEED_S:
        yield Code.GPU_SHARED, f"another process used it for {seen.shared_s} s of the burn"
