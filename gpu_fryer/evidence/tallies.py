"""Running totals that take the same memory however much is added to them."""

import math
from collections import deque
from dataclasses import dataclass

from gpu_fryer.evidence.limits import WINDOW_S


@dataclass(slots=True)
class RunningStats:
    count: int = 0
    total: float = 0
    squares: float = 0
    _least: float = math.inf
    _most: float = -math.inf

    def add(self, value: float) -> None:
        self.count += 1
        self.total += value
        self.squares += value * value
        if value < self._least:
            self._least = value
        if value > self._most:
            self._most = value

    @property
    def least(self) -> int | None:
        return round(self._least) if self.count else None

    @property
    def most(self) -> int | None:
        return round(self._most) if self.count else None

    @property
    def mean(self) -> float | None:
        return self.total / self.count if self.count else None

    @property
    def stddev(self) -> float | None:
        mean = self.mean
        return None if mean is None else math.sqrt(max(self.squares / self.count - mean**2, 0))


class WorstWindow:
    """The greatest sum of what was added within any WINDOW_S seconds."""

    def __init__(self) -> None:
        self.most: float = 0
        self.current: float = 0
        self._recent: deque[tuple[int, float]] = deque()

    def add(self, second: int, amount: float = 1) -> None:
        while self._recent and self._recent[0][0] <= second - WINDOW_S:
            self.current -= self._recent.popleft()[1]
        self._recent.append((second, amount))
        self.current += amount
        self.most = max(self.most, self.current)


class Growth:
    """How one error counter has grown. A fall means that it was reset."""

    def __init__(self, first: int) -> None:
        self.total, self.within_a_minute, self._last = 0, WorstWindow(), first

    def add(self, value: int, second: int) -> None:
        if (rise := value - self._last) > 0:
            self.total += rise
            self.within_a_minute.add(second, rise)
        self._last = value
