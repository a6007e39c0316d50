"""The copies that one GPU has made with one partner, over a run."""

from gpu_fryer.evidence.bandwidth_tally import BandwidthTally
from gpu_fryer.records.events import PeerLink


class PeerTally:
    def __init__(self) -> None:
        self.checked = self.wrong = 0
        self.first_wrong: str | None = None
        self.bandwidths: dict[str, BandwidthTally] = {}
        self.troubles: dict[str, str | None] = {}
        """The first error of each kind."""
        self.bad_at = self.clean_at = 0
        """The numbers, from 1 in the whole run, of its first bad copies and its last clean ones."""

    def add(self, link: PeerLink, number: int, second: int, shared: bool) -> None:
        if link.wrong or link.trouble in ("failed", "hung"):
            self.bad_at = self.bad_at or number
        elif link.checked:
            self.clean_at = number
        self.checked, self.wrong = self.checked + link.checked, self.wrong + link.wrong
        self.first_wrong = self.first_wrong or link.first_wrong
        if link.trouble:
            self.troubles.setdefault(link.trouble, link.error)
        for name, bandwidth in link.bandwidths.items():
            tally = self.bandwidths.setdefault(name, BandwidthTally())
            tally.add(bandwidth.peak_bytes_per_s / 1e9, second, shared)
