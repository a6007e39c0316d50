"""The rule for every error counter: only its growth during the run counts."""

from gpu_fryer.evidence import limits
from gpu_fryer.evidence.tallies import Growth
from gpu_fryer.records.codes import Code


def judge_growth(
    growth: Growth, what: str, code: Code, limit: float | None = None
) -> tuple[Code, str]:
    """`limit` is how many are allowed within a minute. The default is for corrected errors."""
    limit = limits.STORM_PER_MINUTE if limit is None else limit
    most, text = round(growth.within_a_minute.most), f"{growth.total} {what} during the run"
    if 0 < limit < float("inf"):
        worst = f", {most} of them within a minute" if most < growth.total else ""
        text += f"{worst}; the limit is {limit} a minute"
    return code if most > limit else Code.FEW_ERRORS, text
