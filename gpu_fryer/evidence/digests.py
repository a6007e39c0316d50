"""The vote between GPUs of one model on what each seed's first result is."""

import itertools
import zlib
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import Check, Digest, Incident, Precision, Shape

# A seed's votes arrive within seconds of each other, so only the latest few polls stay open.
_OPEN_POLLS = 256


class Case(NamedTuple):
    check: Check
    precision: Precision
    shape: Shape
    seed: int
    sparse: bool


_CASE_FIELDS = attrgetter(*Case._fields)


def case_of(digest: Digest) -> Case:
    return Case._make(_CASE_FIELDS(digest))


def pack(digests: Iterable[Digest]) -> bytes:
    """For the fleet view, which keeps those of thousands of nodes."""
    return zlib.compress(msgspec.msgpack.encode([replace(d, gpu_idx=0) for d in digests]), 1)


def unpack(packed: bytes) -> list[Digest]:
    return msgspec.msgpack.decode(zlib.decompress(packed), type=list[Digest])


def result_name(case: Case) -> str:
    """The sm check's result covers all the units, so it has no one precision."""
    data = "" if case.check == "sm" else f"{'sparse ' * case.sparse}{case.precision} "
    return f"its {data}result in the {case.check} check, for seed {case.seed}"


class PartNames:
    """The operators of each kind of result, which only the first digest of its kind lists."""

    def __init__(self) -> None:
        self._names: dict[tuple[Precision, int], list[str]] = {}

    def add(self, digest: Digest) -> None:
        if digest.part_names:
            self._names[digest.precision, len(digest.parts)] = digest.part_names

    def first_difference(self, one: Digest, other: Digest) -> str:
        """A sentence to append, if an operator is known."""
        names = self._names.get((one.precision, len(one.parts)), [])
        differing = (
            name
            for name, start in zip(names, itertools.count(0, 4))
            if one.parts[start : start + 4] != other.parts[start : start + 4]
        )
        return next((f". The first to differ is {name}" for name in differing), "")


class DigestVote:
    def __init__(self) -> None:
        self._open: dict[Hashable, list[Digest]] = {}
        self._open_and_split: dict[Hashable, list[Digest]] = {}
        self._split: dict[frozenset[frozenset[int]], list[Digest]] = {}
        self._names = PartNames()

    def add(self, digest: Digest, model: Hashable) -> None:
        poll = model, _CASE_FIELDS(digest)
        self._names.add(digest)
        (votes := self._open.setdefault(poll, [])).append(digest)
        if digest.digest != votes[0].digest:
            self._open_and_split[poll] = votes
        if len(self._open) > _OPEN_POLLS:
            votes = self._open.pop(oldest := next(iter(self._open)))
            if self._open_and_split.pop(oldest, None) and len(self._split) < _OPEN_POLLS:
                groups = frozenset(
                    frozenset(vote.gpu_idx for vote in votes if vote.digest == value)
                    for value in {vote.digest for vote in votes}
                )
                self._split.setdefault(groups, votes)

    def disagreements(self, known_wrong: Collection[int]) -> Iterator[tuple[Digest, Incident]]:
        """A minority is wrong. Without a majority, no GPU fails and none passes."""
        for poll in [*self._split.values(), *self._open_and_split.values()]:
            # A restarted worker votes again, and its GPU still counts once for each answer.
            votes = {(v.gpu_idx, v.digest): v for v in poll if v.gpu_idx not in known_wrong}
            counts = Counter(digest for _, digest in votes)
            if len(counts) < 2:
                continue
            commonest, count = counts.most_common(1)[0]
            for vote in votes.values():
                seen = f"{result_name(case_of(vote))}, has digest {vote.digest}"
                others = (each for each in votes.values() if each.digest != vote.digest)
                other = max(others, key=lambda each: each.digest == commonest)
                first = self._names.first_difference(vote, other)
                if 2 * count <= len(votes):
                    message = f"{seen}, and another GPU of its model disagrees{first}"
                    yield vote, Incident(vote.gpu_idx, Code.RESULTS_DISAGREE, message, vote.check)
                elif vote.digest != commonest:
                    message = f"{seen}, where {count} GPUs of its model have {commonest}{first}"
                    yield vote, Incident(vote.gpu_idx, Code.ODD_RESULT, message, vote.check)
