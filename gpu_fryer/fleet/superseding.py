"""Which of a node's runs are not superseded by a later one. Pure."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator

from gpu_fryer.evidence import limits
from gpu_fryer.evidence.digests import Case, case_of, unpack
from gpu_fryer.fleet.rows import GpuRow, NodeRow, Precedence
from gpu_fryer.records.codes import Code
from gpu_fryer.verdict.standing_faults import covers


def not_superseded(rows: Iterable[NodeRow]) -> Iterator[NodeRow]:
    """Runs are one machine's only if they share a card or Slurm's name for the node, as fresh
    nodes often share a host name."""
    ordered = sorted(rows, key=_newest_and_most_whole, reverse=True)
    repeated = _cards_with_repeated_bit_errors(ordered)
    kept: defaultdict[tuple[str, str | None], list[NodeRow]] = defaultdict(list)
    for row in ordered:
        uuids: list[str | None] = [gpu.uuid for gpu in row.gpus if gpu.uuid]
        named = [None] if row.precedence and row.precedence.slurm_node else []
        later = (other for uuid in named or uuids or [None] for other in kept[row.node, uuid])
        if not any(_supersedes(other, row, repeated) for other in later):
            for uuid in (None, *uuids):
                kept[row.node, uuid].append(row)
            yield row


def _newest_and_most_whole(row: NodeRow) -> tuple[float, bool, bool, int]:
    return row.started_s, row.status == "unhealthy", row.status == "healthy", row.seconds


def _cards_with_repeated_bit_errors(rows: Iterable[NodeRow]) -> set[str]:
    runs = {
        (uuid, row.started_at, row.seed)
        for row in rows
        if row.precedence
        for uuid in row.precedence.bit_errors
    }
    counts = Counter(uuid for uuid, *_ in runs)
    return {uuid for uuid, count in counts.items() if count >= limits.REPLACE_AFTER_RUNS}


def _supersedes(new: NodeRow, old: NodeRow, repeated: Collection[str]) -> bool:
    """A copy of the same run, or a later run that tested at least as much."""
    if not (ours := new.precedence) or not (theirs := old.precedence):
        return False
    shares_a_card = bool({g.uuid for g in old.gpus if g.uuid} & {g.uuid for g in new.gpus})
    if (new.started_at, new.seed) == (old.started_at, old.seed):
        return new.slots == old.slots and (shares_a_card or not any(g.uuid for g in old.gpus))
    if not shares_a_card and not (theirs.slurm_node and ours.slurm_node):
        return False
    if new.started_s < old.started_s + max(old.seconds, 1) or new.is_drill > old.is_drill:
        return False
    if old.shows(Code.NODE_BUSY) and old.status != "unhealthy":
        return bool(new.duration_s)
    if new.status == "inconclusive" != old.status or not _tests_the_same_gpus(new, old, theirs):
        return False
    if old.status == "healthy":
        return covers(ours.scope, theirs.needed)

    if outvoted := [gpu for gpu in new.gpus if gpu.uuid in theirs.outvoted]:
        return (
            all(_is_voted_on_again(gpu, ours, *theirs.outvoted[gpu.uuid]) for gpu in outvoted)
            and covers(ours.scope, theirs.needed)
            and new.seconds >= old.seconds
        )

    # A node's clock may have been behind, so something else must confirm the order.
    order = _burns_since(new, ours, old, theirs)
    if order > 0 and old.status == "unhealthy" and new.duration_s:
        # Its own verdict includes the old run's stored faults, unless they were cleared.
        return not theirs.of_the_host or set(theirs.needed.tested) <= set(ours.scope.tested)
    in_order = order > 0 or (order == 0 and ours.written > theirs.written)
    still_there = {gpu.uuid for gpu in new.gpus}.intersection(theirs.bit_errors)
    lasting = (theirs.to_be_replaced and shares_a_card) or not still_there.isdisjoint(repeated)
    return in_order and not lasting and covers(ours.scope, theirs.needed)


def _is_voted_on_again(gpu: GpuRow, ours: Precedence, case: Case, right: str) -> bool:
    """With other software, the right digest may be another, which only a new vote can tell."""
    return any(
        case_of(each) == case and (gpu.compared or each.digest == right)
        for shared in ours.digests
        if gpu.gpu_idx in shared.gpu_indices
        for each in unpack(shared.packed)
    )


def _tests_the_same_gpus(new: NodeRow, old: NodeRow, theirs: Precedence) -> bool:
    failed = {gpu.slot for gpu in old.gpus if gpu.status == "unhealthy"}
    untested = {gpu.slot for gpu in new.gpus if gpu.status == "inconclusive"}
    lacking = old.shows(Code.MISSING_GPUS) and len(new.slots) < theirs.expect_gpus
    # A card that the driver could not reach has no address.
    same = new.slots >= old.slots - {None} and len(new.gpus) >= len(old.gpus)
    return same and failed.isdisjoint(untested) and not lacking


def _burns_since(new: NodeRow, ours: Precedence, old: NodeRow, theirs: Precedence) -> int:
    """By the state directory's count. It is 0 if that does not tell, and negative if the run that
    seems newer came first."""
    if not ours.state_dir or not theirs.state_dir:
        return 0
    before = {gpu.uuid: burns for gpu, burns in zip(old.gpus, theirs.burns, strict=True)}
    differences = [
        count - before[gpu.uuid][1] if first == before[gpu.uuid][0] else 0
        for gpu, (first, count) in zip(new.gpus, ours.burns, strict=True)
        if gpu.uuid in before
    ]
    return min(differences, default=0)
