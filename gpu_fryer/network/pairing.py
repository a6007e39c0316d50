"""Whom to pair with whom, and what the results say of each. Pure.

The ends are the nodes on one rail, or the rails of a lone node. A pass clears both ends. An end is
faulty once it has failed twice with ends that are cleared, so a bad partner never accuses it.
"""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import combinations

from gpu_fryer.records.network_events import RailState

MAX_ROUNDS = 4
MAX_TURNS = MAX_ROUNDS + 2
_FAILURES_TO_ACCUSE = 2


class Pairing:
    def __init__(self, ends: Iterable[int]) -> None:
        self._failed_with: dict[int, list[int]] = {end: [] for end in sorted(ends)}
        self._cleared: set[int] = set()
        self._dropped: set[int] = set()

    def record(self, one: int, other: int, passed: bool) -> None:
        if passed:
            self._cleared |= {one, other}
        else:
            self._failed_with[one].append(other)
            self._failed_with[other].append(one)

    def drop(self, end: int) -> None:
        """It can take no further part."""
        self._dropped.add(end)

    def _is_faulty(self, end: int) -> bool:
        failures = sum(partner in self._cleared for partner in self._failed_with[end])
        return end not in self._cleared and failures >= _FAILURES_TO_ACCUSE

    def turns(self) -> list[list[tuple[int, int]]]:
        """The next round, as lists of pairs that can run at once. Three ends first try all their
        pairs in turn, as the speed of one pair alone has nothing to be compared with."""
        ends = [*self._failed_with]
        if len(ends) == 3 and not (self._cleared or self._dropped or self._failed_with[ends[0]]):
            return [[pair] for pair in combinations(ends, 2)]
        return [self._next_pairs()]

    def _next_pairs(self) -> list[tuple[int, int]]:
        """Neighbours first, as they are most likely to share a switch."""
        present = [end for end in self._failed_with if end not in self._dropped]
        free = [end for end in present if end in self._cleared]
        suspects = [end for end in present if end not in self._cleared and not self._is_faulty(end)]
        pairs, left = [], []
        for end in suspects:
            if not free:
                left.append(end)
                continue
            place = min(bisect_left(free, end), len(free) - 1)
            near = free[max(place - 1, 0) : place + 2]
            free.remove(partner := min(near, key=self._failed_with[end].count))
            pairs.append((end, partner))
        while len(left) > 1:
            tried = self._failed_with[end := left.pop(0)]
            partner = next((other for other in left if other not in tried), left[0])
            if tried.count(partner) < _FAILURES_TO_ACCUSE:  # once more shows whether it repeats
                left.remove(partner)
                pairs.append((end, partner))
        return pairs

    def state(self, end: int) -> RailState:
        failed_with = self._failed_with[end]
        if end in self._cleared:
            return "passed" if self._cleared.isdisjoint(failed_with) else "not repeated"
        if self._is_faulty(end):
            return "faulty"
        if not failed_with:
            return "untested"
        return "undecided" if self._cleared or len(set(failed_with)) < 2 else "fails everywhere"
