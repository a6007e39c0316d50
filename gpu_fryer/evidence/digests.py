"""The vote between GPUs of one model on what each seed's first product is."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterator

from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import Digest, Incident

# A seed's votes arrive within seconds of each other, so only the latest few polls stay open.
_OPEN_POLLS = 256


class DigestVote:
    def __init__(self) -> None:
        self._open: dict[Hashable, list[Digest]] = {}
        self._split: dict[frozenset[frozenset[int]], list[Digest]] = {}

    def add(self, digest: Digest, model: Hashable) -> None:
        poll = (model, digest.precision, digest.shape, digest.seed, digest.sparse)
        self._open.setdefault(poll, []).append(digest)
        if len(self._open) > _OPEN_POLLS:
            votes = self._open.pop(next(iter(self._open)))
            groups = frozenset(
                frozenset(vote.gpu_idx for vote in votes if vote.digest == value)
                for value in {vote.digest for vote in votes}
            )
            if len({vote.digest for vote in votes}) > 1 and len(self._split) < _OPEN_POLLS:
                self._split.setdefault(groups, votes)

    def disagreements(self, known_wrong: Collection[int]) -> Iterator[Incident]:
        """A minority is wrong. Without a majority, no GPU fails and none passes."""
        for poll in [*self._split.values(), *self._open.values()]:
            # A restarted worker votes again, and its GPU still counts once for each answer.
            votes = {(v.gpu_idx, v.digest): v for v in poll if v.gpu_idx not in known_wrong}
            counts = Counter(digest for _, digest in votes)
            if len(counts) < 2:
                continue
            commonest, count = counts.most_common(1)[0]
            for vote in votes.values():
                seen = f"its {vote.precision} product for seed {vote.seed} has digest {vote.digest}"
                if 2 * count <= len(votes):
                    message = f"{seen}, and another GPU of its model disagrees"
                    yield Incident(vote.gpu_idx, Code.RESULTS_DISAGREE, message, vote.check)
                elif vote.digest != commonest:
                    message = f"{seen}, where {count} GPUs of its model have {commonest}"
                    yield Incident(vote.gpu_idx, Code.ODD_RESULT, message, vote.check)
