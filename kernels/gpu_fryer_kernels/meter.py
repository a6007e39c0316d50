"""A meter of bandwidth, which is given one timed step after another."""

from dataclasses import dataclass

from gpu_fryer.records.events import Bandwidth


@dataclass
class Meter:
    total_bytes: float = 0
    seconds: float = 0
    peak_bytes_per_s: float = 0

    def add(self, size_bytes: float, seconds: float) -> None:
        self.total_bytes += size_bytes
        self.seconds += seconds
        self.peak_bytes_per_s = max(self.peak_bytes_per_s, size_bytes / seconds)

    @property
    def bandwidth(self) -> Bandwidth:
        return Bandwidth(self.total_bytes / self.seconds, self.peak_bytes_per_s)
