"""Which precisions a GPU burns in. Pure."""

from collections.abc import Iterable, Sequence
from typing import get_args

from gpu_fryer.errors import FindingError
from gpu_fryer.planning.settings import AskedPrecision
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import Precision

LEAST_CAPABILITY: dict[Precision, tuple[int, int]] = {
    "fp64": (0, 0),
    "fp32": (0, 0),
    "tf32": (8, 0),
    "fp16": (0, 0),
    "bf16": (8, 0),
    "fp8": (8, 9),
    "int8": (7, 5),
}


def resolve(asked: Sequence[AskedPrecision], capability: tuple[int, int]) -> list[Precision]:
    # By capability, since torch reports BF16 as supported where it is only emulated.
    modern = capability >= LEAST_CAPABILITY["bf16"]
    for name in asked:
        if capability < (least := LEAST_CAPABILITY[name]):
            raise FindingError(
                Code.PRECISION_UNSUPPORTED,
                f"{name.upper()} needs compute capability {least[0]}.{least[1]}, and it has "
                f"{capability[0]}.{capability[1]}",
            )
    if not asked:
        return ["bf16" if modern else "fp16"]
    return ["tf32" if name == "fp32" and modern else name for name in asked]


def flags_for(names: Iterable[str]) -> list[str]:
    """The options that ask for the precisions among these. FP16 is only ever a default."""
    asked = ("fp32" if name == "tf32" else name for name in names)
    return [f"--use-{name}" for name in asked if name in get_args(AskedPrecision)]
