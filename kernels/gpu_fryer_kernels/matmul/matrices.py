"""One precision's operands and product slots, laid over the arena."""

import torch

from gpu_fryer_kernels.devices.base import Device, dtypes
from gpu_fryer_kernels.matmul.layout import Layout

_BLOCK_ELEMENTS = 1 << 24
# A tenth of normal values lie further from 0 than this.
_SPARSE_CUTOFF = 1.645
_INT8_SPREAD = 40


def row_sums(product: torch.Tensor) -> torch.Tensor:
    """A wrapping integer sum of each row's bits. Any one flipped bit changes it, NaN included."""
    return product.view(torch.int64).sum(1)


class Matrices:
    def __init__(self, device: Device, arena: torch.Tensor, layout: Layout) -> None:
        self.device, self.layout = device, layout
        shape, (operand_type, result_type) = layout.shape, dtypes(layout.precision)
        m, n, k = (size // device.scale for size in (shape.m, shape.n, shape.k))
        operand_bytes = layout.operand_bytes // device.scale**2
        operands = arena[:operand_bytes].view(operand_type).view(2 * m + n, k)
        products = arena[operand_bytes:].view(result_type)[: (layout.slots + 1) * m * n]
        self.rows = m
        # A is stored twice, so that a product can start at any row of it.
        self._a_twice, self.b = operands[: 2 * m], operands[2 * m :]
        self.a = self._a_twice[:m]
        self.first, *self.slots = products.view(-1, m, n).unbind()

    def renew(self, seed: int, sparse: bool) -> None:
        """Queue new operands of normal random values, and their first product."""
        generator = torch.Generator(self.device.place).manual_seed(seed)
        for operand in (self.a, self.b):
            if operand.itemsize > 1 and not sparse:
                operand.normal_(generator=generator)
                continue
            # torch draws no 8-bit values. Blocks keep the detour within the workspace.
            drawn = operand.dtype if operand.itemsize > 1 else torch.bfloat16
            for block in operand.view(-1).split(_BLOCK_ELEMENTS * 2 // drawn.itemsize):
                values = torch.empty_like(block, dtype=drawn).normal_(generator=generator)
                if sparse:
                    values = torch.hardshrink(values, _SPARSE_CUTOFF)
                if operand.dtype == torch.int8:
                    values.mul_(_INT8_SPREAD).clamp_(-127, 127)
                block.copy_(values)
        self._a_twice[self.rows :].view(torch.uint8).copy_(self.a.view(torch.uint8))
        self.multiply(0, self.first)

    def multiply(self, shift: int, out: torch.Tensor) -> None:
        """Queue the product whose row r is the first product's row r + shift."""
        a = self._a_twice[shift : shift + self.rows]
        self.device.multiply(self.layout.precision, a, self.b, out)
