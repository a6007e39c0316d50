"""Integers for an all-reduce, whose sum every rank can work out alone."""

import torch

from gpu_fryer_kernels.mismatch import WrongWord, first_wrong_word

_SCRAMBLE = 0x2545F491


def _int32(value: int) -> int:
    return (value + 2**31) % 2**32 - 2**31


class KnownSum:
    def __init__(self, memory: torch.Tensor, rank: int, ranks: int) -> None:
        """`memory` is for its own use: int32, and twice the size of the data."""
        self._part, self._total = memory.view(2, -1)
        self._ranks = ranks
        torch.arange(len(self._part), out=self._part).mul_(_SCRAMBLE)
        torch.mul(self._part, _int32(ranks * (ranks + 1) // 2), out=self._total)
        self._part.mul_(rank + 1)

    def part(self, out: torch.Tensor, seed: int) -> torch.Tensor:
        return torch.add(self._part, _int32(seed * _SCRAMBLE), out=out)

    def first_wrong(self, data: torch.Tensor, seed: int) -> WrongWord | None:
        """This changes the data, and waits for the device."""
        offset = _int32(self._ranks * seed * _SCRAMBLE)
        if torch.stack(data.sub_(self._total).aminmax()).tolist() == [offset, offset]:
            return None
        return first_wrong_word(self._total + offset, data.add_(self._total))


def bus_bytes(size_bytes: int, ranks: int) -> int:
    """What each rank sends in a ring all-reduce, which is how bus bandwidth is defined."""
    return size_bytes * 2 * (ranks - 1) // ranks
