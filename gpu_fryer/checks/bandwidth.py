"""What the rules about bandwidth share. Each judges a GPU by its slowest round."""

from gpu_fryer.evidence.bandwidth_tally import BandwidthTally
from gpu_fryer.evidence.run import GpuEvidence
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import Check


def fastest_of(others: list[GpuEvidence], check: Check, name: str) -> tuple[float, int]:
    """The highest of these GPUs' bandwidths in GB/s, and that GPU's index."""
    tallies = ((other.bandwidths.get((check, name)), other.index) for other in others)
    return max(((tally.gbps, index) for tally, index in tallies if tally), default=(0, 0))


def unless_shared(tally: BandwidthTally, code: Code, what: str) -> tuple[Code, str]:
    """An unhealthy finding becomes inconclusive if the GPU was shared in every round."""
    if tally.always_shared:
        return Code.SLOW_UNDER_CONTENTION, f"{what}, but another process shared the GPU"
    return code, what
