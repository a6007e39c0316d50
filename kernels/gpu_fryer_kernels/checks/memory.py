"""The whole arena is written with data that depends on the address, and read back.

Each pass sums every row and then inverts it, so every bit is held both ways. A row's sum is known
in advance, so there is no second copy to read.
"""

import itertools
import math
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from gpu_fryer.processes.protocol import RunCheck
from gpu_fryer.records.events import CheckResult
from gpu_fryer.units import GIB
from gpu_fryer_kernels.context import CheckContext
from gpu_fryer_kernels.devices.base import DeviceEvent, HostCopy
from gpu_fryer_kernels.meter import Meter
from gpu_fryer_kernels.mismatch import WrongWord, bits, first_wrong_word

_ROW_WORDS = 2048
_CHUNK_BYTES = 2 * GIB
_MIN_CHUNKS = 8
# Writing a new pattern costs a third of a pass or more.
_PASSES_PER_PATTERN = 64
# Odd, so that no two rows share a key, and with its bits spread over the word.
_KEY_STEP = 0x2545F4914F6CDD1D


def _wrap(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


class _Chunk(NamedTuple):
    rows: torch.Tensor
    first_row: int


class _Pattern:
    """A word is its row's key plus its column's."""

    def __init__(self, like: torch.Tensor, seed: int) -> None:
        height, self._width = like.shape
        self.seed = seed
        columns = np.random.default_rng(seed).integers(-(2**63), 2**63, self._width, np.int64)
        self._columns = torch.from_numpy(columns).to(like.device)
        self._columns_sum = sum(columns.tolist())
        self._keys = torch.arange(height, device=like.device) * _KEY_STEP
        self._key_sums = self._keys * self._width

    def write(self, out: torch.Tensor, first_row: int, inverted: bool) -> torch.Tensor:
        columns = self._columns + _wrap(first_row * _KEY_STEP)
        torch.add(self._keys[: len(out), None], columns, out=out)
        return out.bitwise_not_() if inverted else out

    def sums(self, chunk: _Chunk, inverted: bool) -> torch.Tensor:
        common = self._columns_sum + self._width * chunk.first_row * _KEY_STEP
        key_sums = self._key_sums[: len(chunk.rows)]
        # The complement of x is -x - 1.
        return _wrap(-common - self._width) - key_sums if inverted else key_sums + _wrap(common)


class _Read(NamedTuple):
    chunk: _Chunk
    inverted: bool
    sums: torch.Tensor
    any_wrong: HostCopy
    end: DeviceEvent
    traffic_bytes: int


class _MemoryPasses:
    """One read stays in flight. A chunk is inverted only once its read has proved right."""

    def __init__(self, context: CheckContext, result: CheckResult) -> None:
        self._context, self._device, self._result = context, context.device, result
        words, width = context.arena.view(torch.int64), _ROW_WORDS // self._device.scale
        table = words[: len(words) // width * width].view(-1, width)
        result.covered_bytes = self._bytes(table)
        parts = table.tensor_split(max(math.ceil(result.covered_bytes / _CHUNK_BYTES), _MIN_CHUNKS))
        starts = itertools.accumulate(map(len, parts), initial=0)
        self.chunks = [_Chunk(rows, start) for rows, start in zip(parts, starts, strict=False)]
        self.checked, self.traffic = Meter(), Meter()
        self._in_flight: _Read | None = None
        self._counted_to = self._device.record_event()
        self._uncounted_bytes = 0

    def _bytes(self, rows: torch.Tensor) -> int:
        return rows.nbytes * self._device.scale**2

    def _moved(self, rows: torch.Tensor, passes: int) -> None:
        self._uncounted_bytes += passes * self._bytes(rows)
        self._device.moved(passes * self._bytes(rows), "memory")

    def write(self, seed: int) -> None:
        self.collect()
        self._pattern = _Pattern(self.chunks[0].rows, seed)
        for chunk in self.chunks:
            self._moved(self._pattern.write(*chunk, inverted=False), passes=1)

    def read(self, chunk: _Chunk, inverted: bool) -> None:
        self._context.injector.corrupt("memory", chunk.rows)
        sums = chunk.rows.sum(1)
        self._moved(chunk.rows, passes=1)
        any_wrong = self._device.copy_to_host_async(
            (sums != self._pattern.sums(chunk, inverted)).any()
        )
        read = _Read(
            chunk, inverted, sums, any_wrong, self._device.record_event(), self._uncounted_bytes
        )
        self._uncounted_bytes = 0
        self.collect()
        self._in_flight = read

    def collect(self) -> None:
        read, self._in_flight = self._in_flight, None
        if not read:
            return
        read.end.wait()
        seconds, self._counted_to = read.end.seconds_since(self._counted_to), read.end
        self.checked.add(self._bytes(read.chunk.rows), seconds)
        self.traffic.add(read.traffic_bytes, seconds)
        self._result.checked += len(read.chunk.rows)
        if read.any_wrong.numpy():
            self._report(read)
            self._pattern.write(*read.chunk, read.inverted)  # so that one fault counts once
        self._moved(read.chunk.rows.bitwise_not_(), passes=2)

    def _report(self, read: _Read) -> None:
        expected_sums = self._pattern.sums(read.chunk, read.inverted).cpu().numpy()
        sums = read.sums.cpu().numpy()
        wrong_rows = np.flatnonzero(sums != expected_sums)
        self._result.wrong += len(wrong_rows)
        row = int(wrong_rows[0]) if len(wrong_rows) else 0
        actual, row_number = read.chunk.rows[row : row + 1], read.chunk.first_row + row
        expected = self._pattern.write(torch.empty_like(actual), row_number, read.inverted)
        where, word = "memory", first_wrong_word(expected, actual)
        if not word:  # it was misread, and the memory itself holds the right bits
            where, word = "a row's sum", WrongWord(0, bits(expected_sums[row]), bits(sums[row]))
        word = word._replace(offset=row_number * actual.nbytes + word.offset)
        self._context.reporter.wrong_word("memory", self._pattern.seed, where, word)


def run(context: CheckContext, order: RunCheck, result: CheckResult) -> Iterator[None]:
    deadline, passes = time.monotonic() + order.seconds, _MemoryPasses(context, result)
    for number in itertools.count():
        if number >= 2 and time.monotonic() > deadline:
            break
        if number % _PASSES_PER_PATTERN == 0:
            passes.write(order.case_seed(number))
        for chunk in passes.chunks:
            passes.read(chunk, inverted=number % 2 == 1)
            yield
        if number == 0:  # its time includes the loading of CUDA's kernels
            passes.checked, passes.traffic = Meter(), Meter()
    passes.collect()
    result.bandwidths = {"checked": passes.checked.bandwidth, "traffic": passes.traffic.bandwidth}
