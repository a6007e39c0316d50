"""The march check: every word of the budgeted memory is compared with what was written to it."""

from gpu_fryer.checks.spec import CheckSpec, Mode
from gpu_fryer.records.codes import Code

SPEC = CheckSpec(
    "march",
    default=False,
    mode=Mode.INDEPENDENT,
    weight=6,
    own_kernels=True,
    overtime_s=15,
    mismatch=Code.MEMORY_MISMATCH,
    unit="word(s)",
)
