"""The host-link check: copies to and from pinned host memory."""

from gpu_fryer.checks.bandwidth import fastest_of, unless_shared
from gpu_fryer.checks.spec import CheckSpec, Figure, Mode, RuleResults
from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.records.codes import Code

# Healthy copies reach 67-87% of their link's rate. A slower link further up, or memory on the
# other socket, can halve that with no fault in the node.
_MIN_SHARE_OF_LINK, _WEAK_SHARE_OF_LINK = 0.3, 0.6
_MIN_SHARE_OF_PEER, _WEAK_SHARE_OF_PEER = 0.4, 0.6


def _slow(gpu: GpuEvidence, evidence: Evidence) -> RuleResults:
    # Slices share their card's link. A link that is itself degraded has its own rule.
    link = gpu.sensors.usual_pcie if gpu.info.max_pcie and not gpu.info.mig_parent else None
    alike = [o for o in evidence.same_model(gpu) if o.info.max_pcie == gpu.info.max_pcie]
    for name in ("to_device", "to_host"):
        if not (tally := gpu.bandwidths.get(("host-link", name))):
            continue
        what = f"copies {name.replace('_', ' the ')} ran at {tally.gbps:.1f} GB/s"
        best, index = fastest_of(alike, "host-link", name)
        possible = link.bytes_per_s / 1e9 if link else tally.fastest_gbps
        where = f"on a {link} link of" if link else "and in another round at"
        for against, expected, least_share, weak_share in (
            (f"and GPU {index}'s at {best:.1f}", best, _MIN_SHARE_OF_PEER, _WEAK_SHARE_OF_PEER),
            (f"{where} {possible:.0f}", possible, _MIN_SHARE_OF_LINK, _WEAK_SHARE_OF_LINK),
        ):
            # A virtual machine knows neither the real links nor where its memory lies.
            if tally.gbps < least_share * expected and not gpu.info.virtualization:
                yield unless_shared(tally, Code.SLOW_HOST_LINK, f"{what}, {against}")
            elif tally.gbps < weak_share * expected:
                yield Code.WEAK_LINK, f"{what}, {against}"


SPEC = CheckSpec(
    "host-link",
    default=True,
    mode=Mode.SERIAL,  # GPUs behind one switch share its bandwidth
    weight=1,
    mismatch=Code.HOST_LINK_MISMATCH,
    unit="round trip(s)",
    rules=(_slow,),
    # Copies vary with the host's load.
    figures=(
        Figure("to_device", "host_link_gbps", "copies to the GPU", "Link", fleet_shortfall=0.3),
    ),
)
