"""A product of small integers, which the host can work out exactly.

It catches a GPU whose units all agree on the same wrong answer.
"""

import numpy as np
import torch

from gpu_fryer.records.events import Precision
from gpu_fryer_kernels.devices.base import Device, dtypes
from gpu_fryer_kernels.mismatch import Mismatch, bits

# Enough output tiles to give every SM of a large GPU one.
_SIDE = 2304
# No partial sum passes 2**12, so even FP8's narrow accumulator is exact, in any order.
_DEPTH, _LARGEST = 256, 4


class ExactProduct:
    def __init__(self, device: Device, seed: int) -> None:
        self._device = device
        self.seed = seed
        size = (2, _SIDE // device.scale, _DEPTH)
        operands = np.random.default_rng(seed).integers(-_LARGEST, _LARGEST + 1, size)
        operands[0, 1::2] *= operands[0, ::2] == _LARGEST  # every other row of A is sparse
        a, b = floats = operands.astype(np.float32)
        self._operands = torch.from_numpy(floats).to(device.place)
        self._expected = torch.from_numpy(a @ b.T).to(device.place)
        self._room = torch.empty(self._expected.numel() * 8, dtype=torch.uint8, device=device.place)

    def run(self, precision: Precision) -> torch.Tensor:
        """Queue the product. Returns whether each row is wrong."""
        operand_type, result_type = dtypes(precision)
        a, b = self._operands.to(operand_type)
        # So that a product which is never written cannot pass on the last one's result.
        room = self._room.fill_(0x7F).view(result_type)
        self._actual = room[: self._expected.numel()].view_as(self._expected)
        self._device.multiply(precision, a, b, self._actual)
        return (self._actual != self._expected).any(1)

    def locate(self, row: int) -> Mismatch:
        expected, actual = (each[row].cpu().numpy() for each in (self._expected, self._actual))
        expected = expected.astype(actual.dtype)
        column = int(np.argmax(expected != actual))
        return Mismatch("host", row, column, bits(expected[column]), bits(actual[column]))
