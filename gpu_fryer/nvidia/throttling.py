"""Seconds of throttling, from NVML's mask of the moment and its time counters. Pure."""

from collections import defaultdict

from gpu_fryer.records.events import Throttle

_BITS: dict[Throttle, int] = {
    "HW_THERMAL_SLOWDOWN": 0x40,
    "HW_POWER_BRAKE_SLOWDOWN": 0x80,
    "HW_SLOWDOWN": 0x8,
    "SW_THERMAL_SLOWDOWN": 0x20,
}
_MAX_MASK = 0xFFFF
# One look at the mask says little about a long gap before it.
_MAX_MASK_SPAN_S = 1.0
# A counter may advance in steps, and so by more than the time between two readings.
_COUNTER_SLACK_S = 5.0


def is_flagged(mask: int) -> bool:
    return any(mask & bit for bit in _BITS.values())


class ThrottleMeter:
    """The counters see what falls between two readings; the mask covers drivers that lack them.

    Each is totalled apart and the larger total counts, so an event that they see at different
    moments is counted once.
    """

    def __init__(self) -> None:
        self._counters_ns: dict[Throttle, int] = {}
        self._by_mask: defaultdict[Throttle, float] = defaultdict(float)
        self._by_counter: defaultdict[Throttle, float] = defaultdict(float)

    def advance(
        self, mask: int | None, counters_ns: dict[Throttle, int], span_s: float
    ) -> dict[Throttle, float] | None:
        """The seconds added since the last call, or None if throttling cannot be read."""
        before_ns, self._counters_ns = self._counters_ns, counters_ns
        if mask is None or mask > _MAX_MASK:
            if not counters_ns:
                return None
            mask = 0
        added = {}
        for reason, bit in _BITS.items():
            before_s = self._total_s(reason)
            if mask & bit:
                self._by_mask[reason] += min(span_s, _MAX_MASK_SPAN_S)
            if reason in before_ns and reason in counters_ns:
                step_s = (counters_ns[reason] - before_ns[reason]) / 1e9
                if 0 < step_s <= span_s + _COUNTER_SLACK_S:
                    self._by_counter[reason] += step_s
            if mask & bit or self._total_s(reason) > before_s:
                added[reason] = self._total_s(reason) - before_s
        return added

    def _total_s(self, reason: Throttle) -> float:
        return max(self._by_mask[reason], self._by_counter[reason])
