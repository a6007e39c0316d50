"""The burn: matmuls at the power limit.

Speed is judged only while the GPU had work queued and no other process was using it.
"""

import itertools
import math

from gpu_fryer.checks.spec import CheckSpec, Coverage, RuleResults
from gpu_fryer.evidence import limits
from gpu_fryer.evidence.references import reference_for
from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.evidence.speed_tally import Rate, Span, Speed, power_share
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import Precision


def _tflops(flops: float) -> str:
    return f"{flops / 1e12:.1f} TFLOPS"


def _below(rate: Rate, floor: float) -> bool:
    return rate.seconds >= limits.MIN_SPEED_S and rate.flops < floor


def _measured(rate: Rate) -> float:
    return rate.flops if rate.seconds >= limits.MIN_SPEED_S else 0


def _during(stretch: Span) -> str:
    return f"in the {limits.STRETCH_S} s of work up to second {stretch.end_s}"


def _contended(gpu: GpuEvidence, what: str) -> tuple[Code, str]:
    cause = (
        "another process shared the GPU"
        if gpu.shared_s
        else "the host did not keep it busy (starved of CPU, or suspended)"
    )
    return Code.SLOW_UNDER_CONTENTION, f"{what}, but {cause}"


def _peers(gpu: GpuEvidence, precision: Precision, evidence: Evidence) -> list[GpuEvidence]:
    """The GPUs to compare this one with. Wrong results can come faster."""
    enough_s = limits.MIN_PEER_TIME_SHARE * gpu.speeds[precision].whole.own.seconds
    return [
        other
        for other in evidence.same_model(gpu)
        if not other.computed_wrongly
        and precision in other.speeds
        and other.speeds[precision].whole.overall.seconds >= max(enough_s, gpu.window_s)
    ]


def _has_much_less_memory(gpu: GpuEvidence, other: GpuEvidence) -> bool:
    mine, theirs = gpu.setup, other.setup
    if not mine or not theirs or mine.loads == theirs.loads:
        return False
    return mine.memory_bytes < limits.MIN_PEER_MEMORY_SHARE * theirs.memory_bytes


def _slower_than_peers(gpu: GpuEvidence, evidence: Evidence) -> RuleResults:
    for precision, tally in gpu.speeds.items():
        speed, doubt = tally.whole, None
        others = _peers(gpu, precision, evidence)
        for other in sorted(others, key=lambda o: -o.speeds[precision].whole.own.flops):
            best = other.speeds[precision].whole
            share = 1 - gpu.run.tflops_tolerance / 100
            share *= power_share(speed.power_limit_w, best.power_limit_w)
            what = (
                f"{precision} ran at {_tflops(speed.overall.flops)}, against "
                f"{_tflops(best.overall.flops)} on GPU {other.index} "
                f"(tolerance {gpu.run.tflops_tolerance:g}%)"
            )
            if _below(speed.own, share * _measured(best.own)):
                if not _has_much_less_memory(gpu, other):
                    yield Code.LOW_FLOPS, what
                    break
                doubt = Code.SLOW_UNDER_CONTENTION, f"{what}, but it had less memory to work in"
            elif _below(speed.overall, share * best.overall.flops):
                doubt = doubt or _contended(gpu, what)
        else:
            if lag := _lag(gpu, precision, evidence):
                yield Code.LOW_FLOPS, lag
            elif doubt:
                yield doubt


def _lag(gpu: GpuEvidence, precision: Precision, evidence: Evidence) -> str | None:
    tolerance = gpu.run.tflops_tolerance
    for index, lag in sorted(gpu.speeds[precision].lags.items(), key=lambda item: item[1].share):
        peer = evidence.gpus[index]
        if lag.share < 1 - tolerance / 100 and not (
            peer.computed_wrongly or _has_much_less_memory(gpu, peer)
        ):
            return (
                f"{_during(lag.own)}, {precision} ran at {_tflops(lag.own.flops)}, against "
                f"{_tflops(lag.peers.flops)} on GPU {index} (tolerance {tolerance:g}%)"
            )
    return None


def _below_minimum(gpu: GpuEvidence, evidence: Evidence) -> RuleResults:
    floor = (gpu.run.min_tflops or 0) * 1e12
    overall, own = gpu.speed.overall, gpu.speed.own
    if not _below(overall, floor):
        # The precisions take turns, so each counts as its own slowest stretch.
        slowest_flop = sum(
            (tally.slowest_stretch or tally.whole.own).flops * tally.whole.own.seconds
            for tally in gpu.speeds.values()
        )
        if _below(slowest := Rate(slowest_flop, own.seconds), floor):
            what = f"for {limits.STRETCH_S} s it ran at {_tflops(slowest.flops)}"
            yield Code.LOW_FLOPS, f"{what}, below the minimum of {_tflops(floor)}"
        return
    what = f"it ran at {_tflops(overall.flops)}, below the minimum of {_tflops(floor)}"
    undisturbed = own.seconds >= limits.UNDISTURBED_SHARE * overall.seconds
    yield (Code.LOW_FLOPS, what) if undisturbed or _below(own, floor) else _contended(gpu, what)


def _reference_floor(gpu: GpuEvidence, precision: Precision) -> float | None:
    """In FLOP/s, at the GPU's default power limit."""
    figure = reference_for(gpu.info).speeds.get(precision)
    return figure.least * 1e12 if figure and gpu.full_size else None


def _floor_at_its_limit(gpu: GpuEvidence, precision: Precision, speed: Speed | Span) -> float:
    share = power_share(speed.power_limit_w, gpu.info.default_power_limit_w)
    return share * (_reference_floor(gpu, precision) or 0)


def _below_reference(gpu: GpuEvidence, evidence: Evidence) -> RuleResults:
    for precision, tally in gpu.speeds.items():
        speed = tally.whole
        floor = _floor_at_its_limit(gpu, precision, speed)
        what = (
            f"{precision} ran at {_tflops(speed.overall.flops)}, and the floor for its model is "
            f"{_tflops(floor)}"
        )
        if _below(speed.own, floor):
            yield Code.LOW_FLOPS, what
        elif _below(speed.overall, floor):
            yield _contended(gpu, what)


def _fell_below_reference(gpu: GpuEvidence, evidence: Evidence) -> RuleResults:
    """A GPU that is slow for a part of the run can still have a good mean and a small fall."""
    for precision, tally in gpu.speeds.items():
        for span in filter(None, (tally.dip, tally.slowest_stretch)):
            floor = _floor_at_its_limit(gpu, precision, span)
            if span.flops < floor <= tally.whole.own.flops:
                what = f"by second {span.end_s}, {precision} had fallen to {_tflops(span.flops)}"
                yield Code.SPEED_FELL, f"{what}, and the floor for its model is {_tflops(floor)}"
                break


def _fell(gpu: GpuEvidence, evidence: Evidence) -> RuleResults:
    small = (gpu.info.default_power_limit_w or math.inf) <= limits.SMALL_CARD_W
    max_fall = limits.MAX_FALL_OF_SMALL_CARDS if small else limits.MAX_FALL

    def floor(best: Span, limit_w: float | None) -> float:
        return (1 - max_fall) * power_share(limit_w, best.power_limit_w) * best.flops

    for precision, tally in gpu.speeds.items():
        early, late = tally.early_and_late() or (Speed(), Speed())
        first = Span(_measured(early.own), early.power_limit_w, limits.SETTLE_S + tally.window_s)
        spans = (
            filter(None, (first, tally.fastest_stretch)),
            filter(None, (tally.dip, tally.slowest_stretch)),
        )
        for best, span in itertools.product(*spans):
            if span.flops < floor(best, span.power_limit_w):
                what = f"{precision} ran at {_tflops(span.flops)} by second {span.end_s}"
                against = f"{_tflops(best.flops)} by second {best.end_s}"
                yield Code.SPEED_FELL, f"{what}, and at {against} (limit {max_fall:.0%})"
                break
        else:
            least = floor(first._replace(flops=_measured(early.overall)), late.power_limit_w)
            if _below(late.overall, least) and not _below(late.own, least):
                what = f"{precision} fell from {_tflops(early.overall.flops)} to"
                yield _contended(gpu, f"{what} {_tflops(late.overall.flops)}")


def _drifted(gpu: GpuEvidence, evidence: Evidence) -> RuleResults:
    for speed in gpu.measured_speeds():
        usual = gpu.baselines.get(speed.workload)
        if usual and speed.flops < (1 - limits.MAX_DRIFT) * usual.flops:
            yield (
                Code.DRIFTED,
                (
                    f"{speed.workload.precision} ran at {_tflops(speed.flops)}, against a median "
                    f"of {_tflops(usual.flops)} in its {usual.runs} healthy runs on this load"
                ),
            )


def _no_work(gpu: GpuEvidence, evidence: Evidence) -> RuleResults:
    """A worker that gets ready only as the burn ends has had no chance to work."""
    index = gpu.index
    hindered = any(
        code.severity == "inconclusive" or code in (Code.WORKER_KILLED, Code.WORKER_CRASHED)
        for gpu_idx, code in evidence.incidents
        if gpu_idx in (index, None)
    )
    in_time = (gpu.ready_at_s or 0) <= gpu.run.burn_s - limits.SETTLE_S
    had_its_chance = in_time and (gpu.worker_finished or (index, Code.HANG) in evidence.incidents)
    if gpu.setup and had_its_chance and not hindered and not gpu.products:
        yield Code.ZERO_FLOPS, "it was ready, but finished no matmul"


def _low_clock(gpu: GpuEvidence, evidence: Evidence) -> RuleResults:
    if gpu.sensors.low_clock_s.most >= gpu.sustained_s:
        seconds = gpu.sensors.low_clock_mhz.count
        clock = f"{gpu.sensors.low_clock_mhz.mean:.0f} of {gpu.info.max_sm_clock_mhz:.0f} MHz"
        limit = (
            f" of {gpu.sensors.stats['power_limit_w'].most}"
            if gpu.sensors.stats["power_limit_w"].most
            else ""
        )
        power = f"{gpu.sensors.low_clock_power_w.mean:.0f}{limit} W"
        yield Code.LOW_CLOCK, f"for {seconds} s under load it ran at {clock} and {power}"


def _list_parts(parts: Coverage, gpu: GpuEvidence, evidence: Evidence) -> None:
    for load in gpu.setup.loads if gpu.setup else []:
        name = load.precision
        parts.add({name: name in gpu.speeds}, parts.not_run)
        parts.add({f"{name} against a reference": _reference_floor(gpu, name)}, parts.unsupported)
        if not load.shifted:
            parts.unsupported.append(f"shifted rows in {name}")
    comparisons = {
        "speed against peers": all(_peers(gpu, name, evidence) for name in gpu.speeds),
        "speed over time": all(tally.early_and_late() for tally in gpu.speeds.values()),
    }
    parts.add(comparisons, parts.not_run)
    clock = gpu.sensors.clock_readable and gpu.info.max_sm_clock_mhz
    parts.add({"power": gpu.sensors.power_readable, "clock": clock}, parts.unsupported)


SPEC = CheckSpec(
    "burn",
    default=True,
    burns=True,
    unit="matmul(s)",
    completed=lambda gpu, evidence: bool(gpu.checked),
    rules=(
        _no_work,
        _low_clock,
        _slower_than_peers,
        _below_reference,
        _fell_below_reference,
        _below_minimum,
        _fell,
        _drifted,
    ),
    list_parts=_list_parts,
    injections=("slow", "low-clock"),
    # Left over from other work, these would weaken the load or vary its results.
    environment=dict.fromkeys(
        ["CUDA_LAUNCH_BLOCKING", "NVIDIA_TF32_OVERRIDE", "PYTORCH_TUNABLEOP_ENABLED"]
    )
    # Or each worker would hold all of torch's kernels in host memory.
    | {"CUDA_MODULE_LOADING": "LAZY"},
)
