"""The peer-link check: copies between each pair of GPUs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gpu_fryer.checks.peer_paths import (
    PeerPath,
    least_nvlinks,
    likely_cause,
    nvlink_between,
    path_between,
)
from gpu_fryer.checks.spec import CheckSpec, Figure, Mode
from gpu_fryer.evidence.peer_tally import PeerTally
from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import Check, Gpu, Incident

_NAME: Check = "peer-link"
# Enough for all pairs of 16 GPUs, and no machine has more.
_MAX_ROUNDS = 15
# One NVLink of 18 is too little to show, and the driver check counts those.
_MIN_SHARE_OF_BEST = 0.7
# The slowest kind of NVLink carries 14 GB/s each way, and copies on an A100 or H100 reach 19 for
# each link. Those figures are not from our own load, so less than this only warns.
_WEAK_GBPS_PER_NVLINK = 11
_MAX_NAMED = 4

Pair = tuple[int, int]


def steps(gpus: Sequence[Gpu], named: bool) -> list[list[Pair]]:
    """A round-robin of disjoint pairs. Each of a pair makes the copies in turn."""
    cards = [gpu for gpu in gpus if not gpu.mig_parent]
    first, *ring = [*cards, None] if len(cards) % 2 or not cards else cards
    found = []
    for turn in range(min(len(ring), _MAX_ROUNDS)):
        seats = [first, *ring[turn:], *ring[:turn]]
        pairs = [
            (one.index, other.index)
            for one, other in zip(seats[: len(seats) // 2], reversed(seats), strict=False)
            if one and other and (named or nvlink_between(one, other, gpus))
        ]
        found += [pairs, [(other, one) for one, other in pairs]] if pairs else []
    return found


class _Copies(NamedTuple):
    gpu: GpuEvidence
    partner: GpuEvidence
    tally: PeerTally

    @property
    def pair(self) -> Pair:
        return min(self.gpu.index, self.partner.index), max(self.gpu.index, self.partner.index)


def _copies(evidence: Evidence) -> Iterator[_Copies]:
    for gpu in evidence.gpus.values():
        yield from (_Copies(gpu, evidence.gpus[i], tally) for i, tally in gpu.peers.items())


def _partners(gpu: int, pairs: Mapping[Pair, object] | set[Pair]) -> list[int]:
    return sorted(sum(pair) - gpu for pair in pairs if gpu in pair)


def at_fault(bad: set[Pair], good: set[Pair]) -> set[int]:
    """The GPUs that are bad with all their partners, of which two are good with another GPU."""
    cleared = {gpu for pair in good for gpu in pair}
    suspects = {gpu for pair in bad for gpu in pair} - cleared
    return {gpu for gpu in suspects if len(cleared.intersection(_partners(gpu, bad))) >= 2}


def _accuse(
    code: Code, verb: str, bad: Mapping[Pair, str], named: set[int], evidence: Evidence
) -> Iterator[Incident]:
    """Each bad pair is put down to a GPU that is named, or else to the pair itself."""

    def detail(pair: Pair) -> str:
        return bad[pair] + likely_cause(evidence.gpus[pair[0]], evidence.gpus[pair[1]], evidence)

    for gpu in sorted(named):
        if partners := _partners(gpu, bad):
            first = next(pair for pair in bad if gpu in pair)
            what = f"its copies with GPU {', '.join(map(str, partners))} {verb}: {detail(first)}"
            yield Incident(gpu, code, what, _NAME)
    if pairs := sorted(pair for pair in bad if named.isdisjoint(pair)):
        names = ", ".join(f"GPU {one} and GPU {other}" for one, other in pairs[:_MAX_NAMED])
        names += f" and {len(pairs) - _MAX_NAMED} more pairs" * (len(pairs) > _MAX_NAMED)
        yield Incident(None, code, f"copies between {names} {verb}: {detail(pairs[0])}", _NAME)
    for gpu in {gpu for pair in pairs for gpu in pair} if code.severity == "unhealthy" else ():
        what = f"its copies with GPU {', '.join(map(str, _partners(gpu, set(pairs))))} {verb}"
        yield Incident(gpu, Code.SUSPECT_PAIR, what, _NAME)


def _wrong_or_failed(evidence: Evidence) -> Iterator[Incident]:
    copies = list(_copies(evidence))
    wrong = {c.pair: c.tally.first_wrong or "" for c in copies if c.tally.wrong}
    troubles = {
        kind: {c.pair: c.tally.troubles[kind] or "" for c in copies if kind in c.tally.troubles}
        for kind in ("refused", "failed", "hung")
    }
    broken = troubles["failed"] | troubles["hung"]
    bad = {*wrong, *broken}
    clean = {c.pair for c in copies if c.tally.clean_at} - bad
    named = at_fault(bad, clean)
    # A GPU can break during the run. Then only the copies since the first failure tell.
    since = min((c.tally.bad_at for c in copies if c.tally.bad_at), default=0)
    named |= at_fault(bad, clean & {c.pair for c in copies if c.tally.clean_at > since})
    # Its own memory or arithmetic explains what it finds wrong.
    faulty = {index for index, gpu in evidence.gpus.items() if gpu.first_wrong}
    if any(c.tally.clean_at for c in copies):
        yield from _accuse(Code.PEER_LINK_MISMATCH, "were wrong", wrong, named | faulty, evidence)
        yield from _accuse(Code.PEER_LINK_FAILED, "failed", broken, named, evidence)
    else:  # the fault may be in how gpu-fryer uses this driver
        code = Code.PEER_LINK_INCOMPLETE if troubles["hung"] else Code.PEER_LINK_UNTESTED
        yield from _accuse(Code.PEER_LINK_INCOMPLETE, "were wrong", wrong, set(), evidence)
        yield from _accuse(code, "failed", broken, set(), evidence)
    refused = troubles["refused"]
    yield from _accuse(Code.PEER_LINK_UNTESTED, "could not start", refused, set(), evidence)


def _slow(evidence: Evidence) -> Iterator[Incident]:
    """Each rate is compared with the best of its kind, in any round, on a path like its own. In
    case all are slow, it is also compared with what its NVLinks should carry."""
    alike: defaultdict[tuple[PeerPath, str], list[_Copies]] = defaultdict(list)
    for each in _copies(evidence):
        for way in each.tally.bandwidths:
            alike[path_between(each.gpu, each.partner, evidence), way].append(each)
    slow: dict[Pair, str] = {}
    weak: dict[Pair, str] = {}
    compared, in_doubt, shared = set[Pair](), set[Pair](), set[Pair]()
    for (path, way), group in alike.items():
        best = max(each.tally.bandwidths[way].fastest_gbps for each in group)
        for each in group:
            compared.add(each.pair)
            tally = each.tally.bandwidths[way]
            links = least_nvlinks(each.gpu.info, each.partner.info, evidence) * path.nvlink
            what = f"GPU {each.gpu.index}'s {way}s ran at {tally.gbps:.0f} GB/s"
            if tally.gbps < _MIN_SHARE_OF_BEST * best:
                slow.setdefault(each.pair, f"{what}, and the best on {path.name} at {best:.0f}")
                in_doubt |= set() if path.nvlink and path.known else {each.pair}
                shared |= {each.pair} if tally.always_shared else set()
            elif tally.gbps < (least := _WEAK_GBPS_PER_NVLINK * links) and not tally.always_shared:
                weak.setdefault(
                    each.pair, f"{what}, and the floor for {links} NVLink(s) is {least}"
                )
    named = at_fault({*slow} - shared, compared - {*slow})
    for pairs, code in (
        (shared, Code.SLOW_UNDER_CONTENTION),
        ({pair for pair in in_doubt if named.isdisjoint(pair)}, Code.WEAK_LINK),
    ):
        found = {pair: slow.pop(pair) for pair in sorted(pairs) if pair in slow}
        yield from _accuse(code, "were slow", found, set(), evidence)
    yield from _accuse(Code.SLOW_PEER_LINK, "were slow", slow, named, evidence)
    yield from _accuse(Code.WEAK_LINK, "were slow", weak, set(), evidence)


SPEC = CheckSpec(
    _NAME,
    default=True,
    mode=Mode.PAIRED,
    weight=1,
    mismatch=Code.PEER_LINK_MISMATCH,
    unit="copies",
    steps=steps,
    node_rules=(_wrong_or_failed, _slow),
    figures=(
        Figure("write", "peer_link_gbps", "copies between GPUs", "Peer", fleet_shortfall=0.3),
    ),
    injections=("slow-link",),
    # CUDA IPC cannot share the memory of torch's other allocators, such as expandable segments.
    environment=dict.fromkeys(["PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"]),
)
