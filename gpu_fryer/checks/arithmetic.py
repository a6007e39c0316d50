"""The arithmetic check: short burns in every precision that the GPU has."""

from gpu_fryer.checks.spec import CheckSpec, Mode
from gpu_fryer.records.codes import Code

SPEC = CheckSpec(
    "arithmetic",
    default=True,
    mode=Mode.INDEPENDENT,
    weight=3,
    mismatch=Code.WRONG_ARITHMETIC,
    unit="matmul(s)",
)
