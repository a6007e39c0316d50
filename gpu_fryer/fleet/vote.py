"""The vote among the fleet's GPUs on the results of the seeds that they share."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gpu_fryer.evidence.digests import Case, PartNames, case_of, result_name, unpack
from gpu_fryer.fleet.rows import GpuRow, NodeRow
from gpu_fryer.records.codes import Code
from gpu_fryer.records.conclusions import Finding
from gpu_fryer.records.events import Digest
from gpu_fryer.verdict.reproduction import case_options


class _Voters(NamedTuple):
    """The GPUs that have the very same list of digests."""

    gpus: list[tuple[NodeRow, GpuRow]]
    nodes: set[str]


class _Answer(NamedTuple):
    digest: Digest
    voters: list[_Voters]


def apply(rows: Sequence[NodeRow]) -> None:
    """A GPU gets a finding only for the first case in which it disagrees."""
    for lists in _groups(rows):
        names, polls = PartNames(), defaultdict[Case, dict[str, _Answer]](dict)
        for packed, voters in lists.items():
            for digest in unpack(packed):
                names.add(digest)
                answer = polls[case_of(digest)].setdefault(digest.digest, _Answer(digest, []))
                answer.voters.append(voters)
        compared: dict[int, _Voters] = {}
        for answers in polls.values():
            taking_part = [voters for answer in answers.values() for voters in answer.voters]
            if _several_nodes(taking_part):  # or else the node's own verdict has said it all
                compared |= {id(voters): voters for voters in taking_part}
                if len(answers) > 1:
                    _judge([*answers.values()], names)
        for voters in compared.values():
            for _, gpu in voters.gpus:
                gpu.compared = True


def _groups(rows: Sequence[NodeRow]) -> Iterator[dict[bytes, _Voters]]:
    """Only runs with one seed share cases, but a repeat of one case may come from any run."""
    kinds: defaultdict[str, dict[int | None, dict[bytes, _Voters]]] = defaultdict(dict)
    for row in rows:
        for each in row.precedence.digests if row.precedence else ():
            seed = None if row.precedence and row.precedence.same_seed else row.seed
            lists = kinds[each.kind].setdefault(seed, {})
            voters = lists.setdefault(each.packed, _Voters([], set()))
            voters.gpus.extend((row, gpu) for gpu in row.gpus if gpu.gpu_idx in each.gpu_indices)
            voters.nodes.add(row.node)
    for seeds in kinds.values():
        repeats = seeds.pop(None, {})
        for lists in seeds.values() or [{}]:
            if _several_nodes([*lists.values(), *repeats.values()]):
                yield repeats | lists


def _several_nodes(lists: Iterable[_Voters]) -> bool:
    nodes: set[str] = set()
    return any(len(each.nodes) > 1 or len(nodes := nodes | each.nodes) > 1 for each in lists)


def _gpus(answer: _Answer) -> Iterator[tuple[NodeRow, GpuRow]]:
    return (gpu for voters in answer.voters for gpu in voters.gpus)


def _count(answer: _Answer) -> int:
    """A card that has several rows counts once."""
    return len({(row.node, gpu.gpu_idx) for row, gpu in _gpus(answer)})


def _judge(answers: list[_Answer], names: PartNames) -> None:
    """One node alone outvotes no other, however many GPUs it has."""
    counts = {answer.digest.digest: _count(answer) for answer in answers}
    answers.sort(key=lambda answer: -counts[answer.digest.digest])
    best = answers[0].digest
    majority = 2 * counts[best.digest] > sum(counts.values()) and _several_nodes(answers[0].voters)
    for answer in answers[majority:]:
        digest, case = answer.digest, case_of(answer.digest)
        code, against = (
            Code.ODD_RESULT,
            f"{counts[best.digest]} GPUs of the fleet have {best.digest}",
        )
        # Faulty GPUs in different nodes would not all get the same wrong result.
        if _several_nodes(answer.voters):
            code = Code.OTHER_DIGESTS
            against = f"so have {counts[digest.digest] - 1} more of {sum(counts.values())} GPUs"
        elif not majority:
            code, against = Code.RESULTS_DISAGREE, "another node's GPU of its model disagrees"
        what = f"{result_name(case)}, has digest {digest.digest}, and {against}"
        what += names.first_difference(digest, answers[digest is best].digest)
        if code is Code.ODD_RESULT and counts[digest.digest] > 1:
            what += ". Several GPUs of this node agree on it, so compare its software too"
        for row, gpu in _gpus(answer):
            _add(Finding.of(code, what, gpu.gpu_idx), row, gpu, best)


def _add(finding: Finding, row: NodeRow, gpu: GpuRow, best: Digest) -> None:
    assert row.precedence
    if any((f.gpu_idx, f.code) == (finding.gpu_idx, finding.code) for f in row.findings):
        return
    finding.check, finding.pci_address, finding.serial = best.check, gpu.pci_address, gpu.serial
    words = [*case_options(best.check, best.seed, best.precision), *row.precedence.setup_options]
    finding.reproduce = shlex.join(["gpu-fryer", *words])
    if finding.code is Code.ODD_RESULT:
        row.precedence.outvoted[gpu.uuid] = (case_of(best), best.digest)
        finding.action += f" Then run the same checks with --seed {row.seed}, and add that record."
    row.add(finding)
