"""The vote among the fleet's GPUs on the results of the seeds that they share."""

import shlex
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain

from gpu_fryer.evidence.digests import Case, subject_of, unpack
from gpu_fryer.fleet.rows import NodeRow
from gpu_fryer.records.codes import Code
from gpu_fryer.records.conclusions import Finding
from gpu_fryer.units import MIB
from gpu_fryer.verdict.reproduction import case_options

Voters = list[tuple[NodeRow, int]]


def apply(rows: Sequence[NodeRow]) -> None:
    for row, finding in list(_findings(rows)):
        if not any((f.gpu_idx, f.code) == (finding.gpu_idx, finding.code) for f in row.findings):
            row.add(finding)
            if row.precedence and finding.code is Code.ODD_RESULT:
                row.precedence.outvoted += (
                    g.uuid for g in row.gpus if g.gpu_idx == finding.gpu_idx
                )


def _findings(rows: Sequence[NodeRow]) -> Iterator[tuple[NodeRow, Finding]]:
    """A GPU gets at most one, for the first case in which it disagrees."""
    # Only runs with one seed share cases. Nearly all of those have the very same digests.
    runs: defaultdict[Hashable, defaultdict[bytes, Voters]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        for each in row.precedence.digests if row.precedence else ():
            runs[each.kind, row.seed][each.packed] += ((row, index) for index in each.gpu_indices)
    for lists in (lists for lists in runs.values() if len(lists) > 1):
        polls: defaultdict[Case, dict[str, list[Voters]]] = defaultdict(dict)
        for packed, voters in lists.items():
            for case, digest in unpack(packed):
                polls[case].setdefault(digest, []).append(voters)
        found: dict[tuple[int, int | None], tuple[NodeRow, Finding]] = {}
        for case, votes in polls.items():
            for row, finding in _disagreements(case, votes) if len(votes) > 1 else ():
                found.setdefault((id(row), finding.gpu_idx), (row, finding))
        yield from found.values()


def _cards(voters: Voters) -> set[tuple[str, int]]:
    """A card that has several rows counts once."""
    return {(row.node, index) for row, index in voters}


def _disagreements(case: Case, lists: dict[str, list[Voters]]) -> Iterator[tuple[NodeRow, Finding]]:
    votes = {digest: list(chain(*voters)) for digest, voters in lists.items()}
    counts = {digest: len(_cards(voters)) for digest, voters in votes.items()}
    commonest = max(counts, key=counts.__getitem__)
    majority = 2 * counts[commonest] > sum(counts.values())
    if len({row.node for voters in votes.values() for row, _ in voters}) < 2:
        return  # the node's own verdict has said it
    for digest, voters in votes.items():
        if majority and digest == commonest:
            continue
        code, against = Code.ODD_RESULT, f"{counts[commonest]} GPUs of the fleet have {commonest}"
        # Faulty GPUs in different nodes would not all get the same wrong result.
        if len({row.node for row, _ in voters}) > 1:
            code, against = Code.OTHER_DIGESTS, f"the fleet has {len(votes)} different ones"
        elif not majority:
            code, against = Code.RESULTS_DISAGREE, "another node's GPU of its model disagrees"
        what = f"{subject_of(case.check, case.precision, case.seed)} has digest {digest}"
        for row, index in voters:
            gpu = next(gpu for gpu in row.gpus if gpu.gpu_idx == index)
            finding = Finding.of(code, f"{what}, and {against}", index)
            finding.check, finding.pci_address = case.check, gpu.pci_address
            words = case_options(case.check, case.seed, case.precision)
            finding.reproduce = shlex.join(
                ["gpu-fryer", *words, "--memory", f"{row.memory_bytes // MIB}M"]
            )
            yield row, finding
