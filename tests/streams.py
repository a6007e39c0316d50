"""Event streams made by hand, for the verdict to judge."""

from gpu_fryer.evidence.run import Evidence
from gpu_fryer.records.events import (
    DetectedGpus,
    Ended,
    Gpu,
    LoadFacts,
    Progress,
    Run,
    Sample,
    Setup,
    Shape,
    Work,
    Worker,
)
from gpu_fryer.units import GIB
from gpu_fryer.verdict.judge import conclude

SHAPE = Shape(4224, 8192, 65536)


def opening(duration_s, names, **asked):
    asked = {"checks": ["burn"], "burn_s": duration_s} | asked
    run = Run(version="0", host="node", started_at="now", duration_s=duration_s, seed=1, **asked)
    gpus = [
        Gpu(index=i, name=name, uuid=f"u{i}", max_sm_clock_mhz=1980, default_power_limit_w=700)
        for i, name in enumerate(names)
    ]
    setup = Setup(70 * GIB, 132, [LoadFacts("bf16", SHAPE, True)])
    return [DetectedGpus(gpus, run), *(Worker(gpu.index, 1, "ready", setup) for gpu in gpus)]


def sample(gpu_idx, tflops=682, fed=1.0, checked=150, **sensors):
    flop = tflops * 1e12
    work = Work("bf16", 150, checked, 0, flop, 1, flop, fed)
    healthy = {
        "temp_celsius": 64,
        "power_w": 698,
        "power_limit_w": 700,
        "sm_clock_mhz": 1335,
        "throttled_s": {},
        "sensors_answered": True,
    }
    return Sample(
        gpu_idx=gpu_idx,
        nops=150 if tflops else 0,
        flops=int(flop),
        work=[work] if tflops else [],
        **(healthy | sensors),
    )


def stream(duration_s, names, sample_of=lambda second, gpu: sample(gpu), extra=(), **asked):
    gpus = range(len(names))
    return [
        *opening(duration_s, names, **asked),
        *(Progress(s, [sample_of(s, gpu) for gpu in gpus]) for s in range(1, duration_s + 1)),
        *extra,
        *(Worker(gpu, 1, "finished") for gpu in gpus),
        Ended(),
    ]


def fold(events):
    evidence = Evidence()
    for event in events:
        evidence.add(event)
    return evidence


def judge(events):
    return conclude(fold(events)).verdict


def findings(events):
    return {(finding.gpu_idx, finding.code.value) for finding in judge(events).findings}
