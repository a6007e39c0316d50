"""How DURATION is shared among the checks. Pure.

A round is the burn, and then the other checks that need a worker, on the hot card. Whatever time
they leave goes back to the burn.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass

from gpu_fryer.checks import BACKGROUND_CHECK, SPECS
from gpu_fryer.records.events import Check

MIN_DURATION_S, MAX_DURATION_S = 10, 30 * 86400
_MAX_ROUND_S = 120
_BURN_SHARE = 0.7
# What is left of a round for checks that overrun.
_SPARE_S = 0.8
# Corruption depends on the data, so operands are renewed at least this often.
_MAX_TURN_S = 5
_PREVIEW_AT_S = 30


@dataclass(frozen=True)
class Schedule:
    rounds: int
    round_s: float
    burn_s: float
    """In each round, before the other checks."""
    check_s: dict[Check, float]
    """In the order in which they run."""

    @property
    def preview_at_s(self) -> float | None:
        """When a run of several rounds first runs each check, as briefly as it can. A plain fault,
        or a lack of host memory for the checks' kernels, then shows in the first minute."""
        return _PREVIEW_AT_S if self.rounds > 1 and self.burn_s and self.check_s else None

    def turn_s(self, precisions: int) -> float:
        """Such that every precision gets the same number of whole turns before the other checks."""
        return self.burn_s / (precisions * math.ceil(self.burn_s / precisions / _MAX_TURN_S))


def make_schedule(duration_s: int, checks: Collection[Check]) -> Schedule:
    rounds = math.ceil(duration_s / _MAX_ROUND_S)
    round_s = duration_s / rounds
    specs = [SPECS[check] for check in checks if SPECS[check].mode]
    specs.sort(key=lambda spec: (spec.mode, spec.weight))
    burn_s = round_s * (_BURN_SHARE if specs else 1) if BACKGROUND_CHECK in checks else 0
    unit_s = (round_s - burn_s - _SPARE_S) / (sum(spec.weight for spec in specs) or 1)
    return Schedule(rounds, round_s, burn_s, {spec.name: unit_s * spec.weight for spec in specs})
