"""One GPU's throttling, in the minute that had most."""

from collections import defaultdict

from gpu_fryer.evidence.tallies import WorstWindow
from gpu_fryer.records.events import Throttle


class ThrottleTally:
    def __init__(self) -> None:
        self.hardware_s = self.any_s = 0.0
        self.by_reason_s: dict[Throttle, float] = {}
        self._reasons: defaultdict[Throttle, WorstWindow] = defaultdict(WorstWindow)
        self._by_second = WorstWindow()

    def add(self, second: int, throttled_s: dict[Throttle, float]) -> None:
        for reason in [*self._reasons, *(r for r in throttled_s if r not in self._reasons)]:
            self._reasons[reason].add(second, throttled_s.get(reason, 0))
        self._by_second.add(second, max(throttled_s.values()))
        now = defaultdict(float, {r: round(w.current, 3) for r, w in self._reasons.items()})
        most_s = round(self._by_second.current, 3)
        # A thermal slowdown or a power brake raises HW_SLOWDOWN as well.
        causes_s = now["HW_THERMAL_SLOWDOWN"] + now["HW_POWER_BRAKE_SLOWDOWN"]
        hardware_s = min(max(now["HW_SLOWDOWN"], causes_s), most_s)
        any_s = min(hardware_s + now["SW_THERMAL_SLOWDOWN"], most_s)
        if any_s >= self.any_s or hardware_s > self.hardware_s:
            self.by_reason_s = {r: s for r, s in now.items() if s or r in throttled_s}
        self.hardware_s, self.any_s = max(self.hardware_s, hardware_s), max(self.any_s, any_s)
