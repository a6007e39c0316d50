"""One bandwidth of one GPU, round by round. A round counts as its fastest step."""

import math


class BandwidthTally:
    def __init__(self) -> None:
        self.fastest_gbps = 0.0
        self._slowest_gbps = self._latest_gbps = math.inf
        self._latest_at = -math.inf

    def add(self, gbps: float, second: int, shared: bool) -> None:
        self.fastest_gbps = max(self.fastest_gbps, gbps)
        self._slowest_gbps = min(self._slowest_gbps, self._latest_gbps)
        self._latest_gbps, self._latest_at = math.inf if shared else gbps, second

    def note_shared(self, second: int) -> None:
        """A round's result comes before the line of its last second."""
        if second == self._latest_at + 1:
            self._latest_gbps = math.inf

    @property
    def always_shared(self) -> bool:
        return self._slowest_gbps == self._latest_gbps == math.inf

    @property
    def gbps(self) -> float:
        """Its slowest round with no other process on the GPU, or else its fastest."""
        return min(self._slowest_gbps, self._latest_gbps, self.fastest_gbps)
