"""The pulse check: all GPUs step between idle and full load together."""

from gpu_fryer.checks.spec import CheckSpec, Mode

SPEC = CheckSpec(
    "pulse",
    default=False,
    mode=Mode.SYNCHRONIZED,
    weight=4,
    burns=True,
    unit="matmul(s) under pulsed load",
)
