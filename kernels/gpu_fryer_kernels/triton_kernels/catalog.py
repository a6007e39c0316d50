"""Each kernel's variants. Every argument is a tensor's address or a 64-bit integer."""

from typing import Literal, NamedTuple

KernelName = Literal["write", "rewrite", "rewrite scattered", "read", "units"]

ARCHITECTURES = (70, 75, 80, 86, 89, 90, 100, 103, 120, 121)
LINE_WORDS = 16
UNITS = ("integer", "FP32", "FP64", "special-function", "shared-memory", "shuffle", "tensor-core")
ATOMIC_SLOTS = 32


class Variant(NamedTuple):
    function: str
    pointers: dict[str, str]
    """Triton's type of each argument that is one."""
    constants: dict[str, int]


def _march(reads: bool, writes: bool, scattered: bool = False) -> Variant:
    modes = {"READS": reads, "WRITES": writes, "SCATTERED": scattered}
    sizes = {"LINES": 64, "LINE_WORDS": LINE_WORDS}
    return Variant("march", {"words": "*i64", "log": "*i64"}, {**modes, **sizes})


VARIANTS: dict[KernelName, Variant] = {
    "write": _march(reads=False, writes=True),
    "rewrite": _march(reads=True, writes=True),
    "rewrite scattered": _march(reads=True, writes=True, scattered=True),
    "read": _march(reads=True, writes=False),
    "units": Variant(
        "units",
        {"values": "*fp32", "digests": "*i64", "counters": "*i32"},
        {"ON_GPU": True, "SIDE": 64, "STEPS": 32, "ATOMIC_SLOTS": ATOMIC_SLOTS},
    ),
}
