"""What each precision is, and which ones a GPU burns in. Pure."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpu_fryer.errors import FindingError
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import Precision


class PrecisionSpec(NamedTuple):
    dtype: str
    """torch's name for the operands' type."""
    operand_bytes: int
    least_capability: tuple[int, int]
    simulated_speed: float
    """Against BF16, as measured on an H100."""
    option: Precision | None = None
    """The NAME of the --use-NAME that burns in it."""
    result_dtype: str = "float32"
    """As wide as the accumulator. Rounding to the operands' width would hide most errors."""
    short_k: int = 16384
    """For matmuls that stay short even on a GPU that runs this precision at a 64th of its speed."""
    rounding: float = 0.05
    """More than rounding can explain, in standard deviations of a result. The most seen on an H100
    at K = 32768 is 0.066 in FP8, and otherwise 0.0014."""


PRECISIONS: dict[Precision, PrecisionSpec] = {
    "fp64": PrecisionSpec("float64", 8, (0, 0), 0.076, result_dtype="float64", short_k=1024),
    "fp32": PrecisionSpec("float32", 4, (0, 0), 0.075, "fp32", short_k=4096),
    "tf32": PrecisionSpec("float32", 4, (8, 0), 0.53, "fp32", short_k=8192),
    "fp16": PrecisionSpec("float16", 2, (0, 0), 0.98),
    "bf16": PrecisionSpec("bfloat16", 2, (8, 0), 1, "bf16"),
    "fp8": PrecisionSpec("float8_e4m3fn", 1, (8, 9), 1.93, "fp8", rounding=1),
    "int8": PrecisionSpec("int8", 1, (7, 5), 1.33, result_dtype="int32", rounding=0),
}


def resolve(asked: Sequence[Precision], capability: tuple[int, int]) -> list[Precision]:
    # By capability, since torch reports BF16 as supported where it is only emulated.
    modern = capability >= PRECISIONS["bf16"].least_capability
    for name in asked:
        if capability < (least := PRECISIONS[name].least_capability):
            raise FindingError(
                Code.PRECISION_UNSUPPORTED,
                f"{name.upper()} needs compute capability {least[0]}.{least[1]}, and it has "
                f"{capability[0]}.{capability[1]}",
            )
    if not asked:
        return ["bf16" if modern else "fp16"]
    return ["tf32" if name == "fp32" and modern else name for name in asked]


def options_for(names: Iterable[str]) -> list[str]:
    """The options that ask for the precisions among these."""
    options = {str(name): spec.option for name, spec in PRECISIONS.items()}
    return [f"--use-{options[name]}" for name in names if options.get(name)]
