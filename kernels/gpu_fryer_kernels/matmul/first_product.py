"""A seed's first product, which all later ones are compared with."""

import hashlib
import math

import numpy as np
import numpy.typing as npt
import torch

from gpu_fryer.planning.precisions import PRECISIONS
from gpu_fryer_kernels.matmul.layout import Layout
from gpu_fryer_kernels.matmul.matrices import Matrices, row_sums
from gpu_fryer_kernels.mismatch import Mismatch, bits

_SAMPLE_SIDE = 8


def rounding_limit(layout: Layout, depth: int) -> float:
    """More than rounding can explain. A result's standard deviation is sqrt(depth)."""
    return PRECISIONS[layout.precision].rounding * math.sqrt(depth)


class FirstProduct:
    """Creating one queues new operands. Use it once a later event has been waited for."""

    def __init__(self, matrices: Matrices, seed: int, sparse: bool = False) -> None:
        self._matrices = matrices
        matrices.renew(seed, sparse)
        self._sums = matrices.device.copy_to_host_async(row_sums(matrices.first).repeat(2))
        rows, columns = self._sampled = [
            slice(seed % (size // _SAMPLE_SIDE or 1), size, size // _SAMPLE_SIDE or 1)
            for size in matrices.first.shape
        ]
        self._sample = [
            matrices.device.copy_to_host_async(part.float().contiguous())
            for part in (matrices.a[rows], matrices.b[columns], matrices.first[rows, columns])
        ]

    def digest(self) -> str:
        return hashlib.blake2b(self._sums.numpy().tobytes(), digest_size=8).hexdigest()

    def check_on_host(self) -> Mismatch | None:
        """Work out a few of its elements in double precision."""
        a, b, actual = (part.numpy() for part in self._sample)
        expected = a.astype(np.float64) @ b.astype(np.float64).T
        close = np.abs(actual - expected) <= rounding_limit(self._matrices.layout, a.shape[1])
        if close.all():
            return None
        i, j = np.argwhere(~close)[0]
        rows, columns = self._sampled
        row, column = int(rows.start + i * rows.step), int(columns.start + j * columns.step)
        return Mismatch("host", row, column, bits(np.float32(expected[i, j])), bits(actual[i, j]))

    def check(
        self, product: torch.Tensor, shift: int, sums: npt.NDArray[np.int64]
    ) -> Mismatch | None:
        """Compare a product's row sums. The product itself is read only if they differ."""
        matrices = self._matrices
        expected_sums = self._sums.numpy()[shift : shift + matrices.rows]
        if np.array_equal(sums, expected_sums):
            return None
        row = int(np.argmax(sums != expected_sums))
        expected, actual = (
            each.cpu().numpy().view(f"u{each.itemsize}")
            for each in (matrices.first[(row + shift) % matrices.rows], product[row])
        )
        if np.array_equal(expected, actual):
            return Mismatch("first product", row, None, bits(expected_sums[row]), bits(sums[row]))
        column = int(np.argmax(expected != actual))
        return Mismatch("first product", row, column, bits(expected[column]), bits(actual[column]))
