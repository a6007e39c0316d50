"""How DURATION is shared among the checks. Pure.

A round is the burn, and then the errands (the other checks that need the worker) on the hot card.
Whatever time the errands leave goes back to the burn.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple

from gpu_fryer.records.events import Check

MIN_DURATION_S, MAX_DURATION_S = 10, 30 * 86400
DEFAULT_CHECKS: tuple[Check, ...] = ("burn", "memory", "arithmetic", "host-link", "driver")


class Plan(NamedTuple):
    weight: int
    company: Literal["alone", "one at a time", "together", "collective"]


# In their order. Memory gets most, as sweeping it for 15 s heats it 9°C above what products do.
# GPUs behind one switch share its bandwidth, so they take turns on the host link.
ERRANDS: dict[Check, Plan] = {
    "arithmetic": Plan(3, "alone"),
    "memory": Plan(7, "alone"),
    "host-link": Plan(1, "one at a time"),
    "pulse": Plan(4, "together"),
    "fabric": Plan(2, "collective"),
}
_MAX_ROUND_S = 120
_BURN_SHARE = 0.7
# What is left of a round for errands that overrun.
_SPARE_S = 0.8
# Corruption depends on the data, so operands are renewed at least this often.
_MAX_TURN_S = 5
_PREVIEW_AT_S = 30


@dataclass(frozen=True)
class Schedule:
    rounds: int
    round_s: float
    burn_s: float
    """In each round, before the errands."""
    errand_s: dict[Check, float]

    @property
    def preview_at_s(self) -> float | None:
        """When a run of several rounds gives each errand a first, least go. A plain fault, or a
        lack of host memory for their kernels, then shows in its first minute."""
        return _PREVIEW_AT_S if self.rounds > 1 and self.burn_s and self.errand_s else None

    def turn_s(self, precisions: int) -> float:
        """Such that every precision gets the same number of whole turns before the errands."""
        return self.burn_s / (precisions * math.ceil(self.burn_s / precisions / _MAX_TURN_S))


def make_schedule(duration_s: int, checks: Collection[Check]) -> Schedule:
    rounds = math.ceil(duration_s / _MAX_ROUND_S)
    round_s = duration_s / rounds
    weights = {check: plan.weight for check, plan in ERRANDS.items() if check in checks}
    burn_s = round_s * (_BURN_SHARE if weights else 1) if "burn" in checks else 0
    unit_s = (round_s - burn_s - _SPARE_S) / (sum(weights.values()) or 1)
    return Schedule(rounds, round_s, burn_s, {c: unit_s * w for c, w in weights.items()})
