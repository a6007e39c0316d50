"""The fabric check: an all-reduce among the node's GPUs."""

from collections.abc import Iterator

from gpu_fryer.checks.bandwidth import fastest_of
from gpu_fryer.checks.spec import CheckSpec, Mode
from gpu_fryer.evidence.references import reference_for
from gpu_fryer.evidence.run import Evidence
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import Incident

_REFERENCE_RANKS = 8
# The reference is from 16 GB of floats. NCCL reduces our 240 MiB of integers on a slower path, so
# only a speed that PCIe alone could reach is a fault.
_MIN_SHARE_OF_REFERENCE = 0.14


def _slow(evidence: Evidence) -> Iterator[Incident]:
    """All ranks move at the pace of the slowest link, so this is a finding for the node."""
    ranks = [gpu for gpu in evidence.gpus.values() if ("fabric", "bus") in gpu.bandwidths]
    figure = ranks and reference_for(ranks[0].info).speeds.get("all_reduce")
    if not figure or len(ranks) != _REFERENCE_RANKS:
        return
    if (gbps := fastest_of(ranks, "fabric", "bus")[0]) >= figure.least:
        return
    code, why = Code.SLOW_FABRIC, ""
    if gbps >= _MIN_SHARE_OF_REFERENCE * figure.value:
        code, why = Code.WEAK_LINK, " on a larger all-reduce of floats"
    elif ranks[0].run.peer_to_peer_off:
        code, why = Code.WEAK_LINK, ", but NCCL's peer-to-peer is off"
    elif any(s.info.virtualization and not s.driver.most.get("nvlinks_up") for s in ranks):
        code, why = Code.WEAK_LINK, ", but this VM has no NVLinks"
    elif any(gpu.bandwidths["fabric", "bus"].always_shared for gpu in ranks):
        code, why = Code.SLOW_UNDER_CONTENTION, ", but another process shared a GPU"
    what = f"the all-reduce's bus bandwidth was {gbps:.0f} GB/s"
    yield Incident(None, code, f"{what}, and its model reaches {figure.value:.0f}{why}", "fabric")


SPEC = CheckSpec(
    "fabric",
    default=False,
    mode=Mode.COLLECTIVE,
    weight=2,
    mismatch=Code.FABRIC_MISMATCH,
    unit="all-reduce(s)",
    incomplete=Code.FABRIC_INCOMPLETE,
    follow_up="peer-link",
    node_rules=(_slow,),
    environment={
        # The ranks are all on this node, and should be reachable from no other.
        **dict.fromkeys(["NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"], "lo"),
        # Left over from other work, these would slow it down.
        **dict.fromkeys(["NCCL_ALGO", "NCCL_PROTO", "NCCL_MAX_NCHANNELS"]),
    },
)
