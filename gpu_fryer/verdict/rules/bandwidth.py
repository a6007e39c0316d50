"""Rules about the speed of memory, host copies and the fabric. Each judges the slowest round."""

from collections.abc import Iterator

from gpu_fryer.evidence import limits
from gpu_fryer.evidence.bandwidth_tally import BandwidthTally
from gpu_fryer.evidence.references import reference_for
from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.evidence.speed_tally import power_share
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import Check, Incident, Run

_REFERENCE_RANKS = 8


def _best(others: list[GpuEvidence], check: Check, name: str) -> tuple[float, int]:
    tallies = ((other.bandwidths.get((check, name)), other.gpu.index) for other in others)
    return max(((tally.gbps, index) for tally, index in tallies if tally), default=(0, 0))


def _unless_shared(tally: BandwidthTally, code: Code, what: str) -> tuple[Code, str]:
    if tally.always_shared:
        return Code.SLOW_UNDER_CONTENTION, f"{what}, but another process shared the GPU"
    return code, what


def memory(seen: GpuEvidence, run: Run, evidence: Evidence) -> Iterator[tuple[Code, str]]:
    if not (tally := seen.bandwidths.get(("memory", "traffic"))) or not seen.full_size:
        return
    figure = reference_for(seen.gpu).speeds.get("memory")
    alike = [other for other in evidence.same_model(seen) if other.full_size]
    best, index = _best(alike, "memory", "traffic")
    share = power_share(seen.sensors.power_limit_w.least, seen.gpu.default_power_limit_w)
    if figure and tally.gbps < share * figure.least:
        against = f"the floor for its model is {share * figure.least:.0f}"
    elif tally.gbps < share * limits.MIN_MEMORY_SHARE_OF_PEER * best:
        against = f"GPU {index}'s moved {best:.0f}"
    elif tally.gbps < share * (1 - limits.MAX_FALL) * tally.fastest_gbps:
        against = f"in another round it moved {tally.fastest_gbps:.0f}"
    else:
        return
    what = f"its memory moved {tally.gbps:.0f} GB/s, and {against}"
    yield _unless_shared(tally, Code.LOW_MEMORY_BANDWIDTH, what)


def host_link(seen: GpuEvidence, run: Run, evidence: Evidence) -> Iterator[tuple[Code, str]]:
    # Slices share their card's link. A link that is itself degraded has its own rule.
    link = seen.sensors.usual_pcie if seen.gpu.max_pcie and not seen.gpu.mig_parent else None
    alike = [o for o in evidence.same_model(seen) if o.gpu.max_pcie == seen.gpu.max_pcie]
    for name in ("to_device", "to_host"):
        if not (tally := seen.bandwidths.get(("host-link", name))):
            continue
        what = f"copies {name.replace('_', ' the ')} ran at {tally.gbps:.1f} GB/s"
        best, index = _best(alike, "host-link", name)
        possible = link.bytes_per_s / 1e9 if link else tally.fastest_gbps
        for against, expected, least_share, weak_share in (
            (
                f"and GPU {index}'s at {best:.1f}",
                best,
                limits.MIN_HOST_LINK_SHARE_OF_PEER,
                limits.WEAK_HOST_LINK_SHARE_OF_PEER,
            ),
            (
                f"{f'on a {link} link of' if link else 'and in another round at'} {possible:.0f}",
                possible,
                limits.MIN_SHARE_OF_LINK,
                limits.WEAK_SHARE_OF_LINK,
            ),
        ):
            # A virtual machine knows neither the real links nor where its memory lies.
            if tally.gbps < least_share * expected and not seen.gpu.virtualization:
                yield _unless_shared(tally, Code.SLOW_HOST_LINK, f"{what}, {against}")
            elif tally.gbps < weak_share * expected:
                yield Code.WEAK_LINK, f"{what}, {against}"


def fabric(evidence: Evidence) -> Iterator[Incident]:
    """All ranks move at the pace of the slowest link, so this is a finding for the node."""
    ranks = [seen for seen in evidence.gpus.values() if ("fabric", "bus") in seen.bandwidths]
    figure = ranks and reference_for(ranks[0].gpu).speeds.get("all_reduce")
    if not figure or len(ranks) != _REFERENCE_RANKS:
        return
    if (gbps := _best(ranks, "fabric", "bus")[0]) >= figure.least:
        return
    code, why = Code.SLOW_FABRIC, ""
    if gbps >= limits.MIN_ALL_REDUCE_SHARE * figure.value:
        code, why = Code.WEAK_LINK, " on a larger all-reduce of floats"
    elif ranks[0].run.peer_to_peer_off:
        code, why = Code.WEAK_LINK, ", but NCCL's peer-to-peer is off"
    elif any(s.gpu.virtualization and not s.driver.most.get("nvlinks_up") for s in ranks):
        code, why = Code.WEAK_LINK, ", but this VM has no NVLinks"
    elif any(seen.bandwidths["fabric", "bus"].always_shared for seen in ranks):
        code, why = Code.SLOW_UNDER_CONTENTION, ", but another process shared a GPU"
    what = f"the all-reduce's bus bandwidth was {gbps:.0f} GB/s"
    yield Incident(None, code, f"{what}, and its model reaches {figure.value:.0f}{why}", "fabric")
