"""The memory check: all the budgeted memory is written and read back."""

from gpu_fryer.checks.bandwidth import fastest_of, unless_shared
from gpu_fryer.checks.spec import CheckSpec, Figure, Mode, RuleResults
from gpu_fryer.evidence import limits
from gpu_fryer.evidence.references import reference_for
from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.evidence.speed_tally import power_share
from gpu_fryer.records.codes import Code

# Memory bandwidth hardly varies within a model, but turning ECC on costs GDDR cards up to 15%.
_MIN_SHARE_OF_PEER = 0.8


def _slow(gpu: GpuEvidence, evidence: Evidence) -> RuleResults:
    if not (tally := gpu.bandwidths.get(("memory", "traffic"))) or not gpu.full_size:
        return
    figure = reference_for(gpu.info).speeds.get("memory")
    alike = [other for other in evidence.same_model(gpu) if other.full_size]
    best, index = fastest_of(alike, "memory", "traffic")
    share = power_share(gpu.sensors.stats["power_limit_w"].least, gpu.info.default_power_limit_w)
    if figure and tally.gbps < share * figure.least:
        against = f"the floor for its model is {share * figure.least:.0f}"
    elif tally.gbps < share * _MIN_SHARE_OF_PEER * best:
        against = f"GPU {index}'s moved {best:.0f}"
    elif tally.gbps < share * (1 - limits.MAX_FALL) * tally.fastest_gbps:
        against = f"in another round it moved {tally.fastest_gbps:.0f}"
    else:
        return
    what = f"its memory moved {tally.gbps:.0f} GB/s, and {against}"
    yield unless_shared(tally, Code.LOW_MEMORY_BANDWIDTH, what)


SPEC = CheckSpec(
    "memory",
    default=True,
    mode=Mode.INDEPENDENT,
    weight=7,  # 15 s of it heats the memory 9°C above what matmuls do
    mismatch=Code.MEMORY_MISMATCH,
    unit="row(s) of 16 KiB",
    rules=(_slow,),
    figures=(Figure("traffic", "memory_gbps", "memory", "Mem", fleet_shortfall=0.1),),
)
