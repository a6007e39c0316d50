"""Matrix shapes for a GPU and a memory budget. Pure."""

import math
from dataclasses import dataclass

from gpu_fryer.planning.budget import MIN_DEVICE_BYTES
from gpu_fryer.planning.precisions import PRECISIONS
from gpu_fryer.records.events import Precision, Shape
from gpu_fryer.units import MIB

# What lies outside the arena: cuBLAS's workspace, the exact product and temporaries.
WORKSPACE_BYTES = 256 * MIB
# Every dimension is a multiple of this, so that no tensor-core tile is partly empty.
TILE = 128
MIN_SLOTS = 12
MIN_K = 1024


@dataclass(frozen=True)
class Layout:
    """An arena holds A twice over, B, the first product, and then as many slots as fit."""

    precision: Precision
    shape: Shape
    arena_bytes: int

    @property
    def operand_bytes(self) -> int:
        return (
            (2 * self.shape.m + self.shape.n)
            * self.shape.k
            * PRECISIONS[self.precision].operand_bytes
        )

    @property
    def product_bytes(self) -> int:
        return self.shape.m * self.shape.n * max(PRECISIONS[self.precision].operand_bytes, 4)

    @property
    def slots(self) -> int:
        return (self.arena_bytes - self.operand_bytes) // self.product_bytes - 1

    def shallower(self) -> "Layout":
        """The same, with half the work and half the operand memory in each product."""
        shape = Shape(self.shape.m, self.shape.n, self.shape.k // 2)
        return Layout(self.precision, shape, self.arena_bytes)


def _tiles(size: int) -> int:
    return max(size // TILE, 1) * TILE


def choose(precision: Precision, sm_count: int, arena_bytes: int) -> Layout:
    """The fastest shape measured on an H100, scaled to this GPU's SMs and cut down to fit.

    The output tiles are a multiple of the SM count, so that no SM idles in the last wave. K is
    large because a product's check costs the same at any K.
    """
    n, tiles_across = 8192, 32
    whole_waves = sm_count // math.gcd(sm_count, tiles_across)
    tiles_down = whole_waves * math.ceil(sm_count / 4 / whole_waves)
    m = TILE * tiles_down * (2 if precision == "fp8" else 1)
    k = 32768 if PRECISIONS[precision].operand_bytes == 4 else 65536
    while (MIN_SLOTS + 1) * Layout(precision, Shape(m, n, k), 0).product_bytes > arena_bytes // 2:
        m, n = (_tiles(m // 2), n) if m > n else (m, n // 2)
    layout = Layout(precision, Shape(m, n, k), arena_bytes)
    while layout.operand_bytes > arena_bytes // 2:
        layout = layout.shallower()
    return layout


def brief(precision: Precision) -> Layout:
    """Short matmuls that still reach every SM, the same under any budget."""
    shape = Shape(2304, 2304, PRECISIONS[precision].short_k)
    return Layout(precision, shape, MIN_DEVICE_BYTES - WORKSPACE_BYTES)
