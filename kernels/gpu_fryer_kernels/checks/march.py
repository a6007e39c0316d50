"""Each word of the arena is compared with its pattern and inverted, in one pass of a kernel."""

import itertools
import math
import time
from collections.abc import Iterator
from random import Random
from typing import NamedTuple, Self

import numpy as np
import torch

from gpu_fryer.processes.protocol import RunCheck
from gpu_fryer.records.events import CheckResult, ErrorPattern
from gpu_fryer_kernels.context import CheckContext
from gpu_fryer_kernels.meter import Meter
from gpu_fryer_kernels.mismatch import WrongWord, bits
from gpu_fryer_kernels.triton_kernels.catalog import LINE_WORDS, KernelName

_ROW_WORDS = 2048
_MOST = 2**63 - 1
# With this much time, a third of it is a wait in which the memory must keep its data.
_RETENTION_FROM_S = 4
_NAP_S = 0.2


class _Log(NamedTuple):
    """What the kernel says of the wrong words. `bits` are those that differ in a word."""

    wrong: int = 0
    first_place: int = _MOST
    last_place: int = 0
    least_bits: int = _MOST
    most_bits: int = ~_MOST
    sample_place: int = 0
    sample_expected: int = 0
    sample_bits: int = 0

    def merged(self, other: Self) -> "_Log":
        return _Log(
            self.wrong + other.wrong,
            min(self.first_place, other.first_place),
            max(self.last_place, other.last_place),
            min(self.least_bits, other.least_bits),
            max(self.most_bits, other.most_bits),
        )

    @property
    def pattern(self) -> ErrorPattern:
        if self.first_place == self.last_place:
            return "one word"
        if self.first_place // _ROW_WORDS == self.last_place // _ROW_WORDS:
            return "one row"
        return "one bit" if self.least_bits == self.most_bits else "scattered"


class _March:
    def __init__(self, context: CheckContext, result: CheckResult) -> None:
        self._context, self._device, self._result = context, context.device, result
        self._kernels, words = context.kernels(), context.arena.view(torch.int64)
        self.lines = len(words) // LINE_WORDS
        self._words = words[: self.lines * LINE_WORDS]
        self._size_bytes = result.covered_bytes = self._words.nbytes * self._device.scale**2
        self._no_errors = torch.tensor(_Log(), device=self._device.place)
        self._errors = _Log()
        self._seed = self._key = self._inverted = 0
        self.meters: dict[KernelName, Meter] = {}

    def write(self, seed: int) -> None:
        self._seed, self._key, self._inverted = seed, Random(seed).getrandbits(62), -1
        self.run("write")

    def run(self, name: KernelName, start: int = 0, step: int = 1) -> None:
        device, log, reads = self._device, self._no_errors.clone(), name != "write"
        if reads:
            self._context.injector.corrupt("march", self._words)
        programs = math.ceil(self.lines / self._kernels.constants(name)["LINES"])
        began = device.record_event()
        arguments = (self.lines, start, step, self._key, self._inverted)
        self._kernels.launch(name, programs, self._words, log, *arguments)
        device.moved(self._size_bytes * (1 + name.startswith("rewrite")), "memory")
        end, found = device.record_event(), device.copy_to_host_async(log)
        device.record_event().wait()
        self.meters.setdefault(name, Meter()).add(self._size_bytes, end.seconds_since(began))
        self._result.checked += reads * self._size_bytes // 8
        self._inverted = self._inverted if name == "read" else ~self._inverted
        if (errors := _Log(*found.numpy().tolist())).wrong:
            self._report(errors)

    def _report(self, errors: _Log) -> None:
        self._errors = self._errors.merged(errors)
        self._result.wrong, self._result.error_pattern = self._errors.wrong, self._errors.pattern
        values = (errors.sample_expected, errors.sample_expected ^ errors.sample_bits)
        word = WrongWord(8 * errors.sample_place, *(bits(np.int64(value)) for value in values))
        self._context.reporter.wrong_word("march", self._seed, "memory, in the march", word)


def _scattering_step(lines: int, seed: int) -> int:
    """Far from its neighbours in the order, and such that it reaches every line once."""
    start = int(lines * Random(seed).uniform(0.3, 0.45))
    return next(step for step in itertools.count(start) if math.gcd(step, lines) == 1)


def run(context: CheckContext, order: RunCheck, result: CheckResult) -> Iterator[None]:
    deadline, march = time.monotonic() + order.seconds, _March(context, result)
    for number in itertools.count():
        march.write(seed := order.case_seed(number))
        up, down = (0, 1), (march.lines - 1, -1)
        for way in (up, up, down, down):
            march.run("rewrite", *way)
            yield
        # The wait is for a pattern and then for its complement, as a cell leaks only one way.
        hold_s = order.seconds / 6 if not number and order.seconds >= _RETENTION_FROM_S else 0
        for _ in range(2):
            held_until = time.monotonic() + hold_s
            while (left_s := held_until - time.monotonic()) > 0:
                time.sleep(min(left_s, _NAP_S))
                yield
            march.run("rewrite scattered", 0, _scattering_step(march.lines, seed))
            yield
        march.run("read")
        if time.monotonic() > deadline:
            break
    names: dict[str, KernelName] = {"rewritten": "rewrite", "read": "read"}
    result.bandwidths = {name: march.meters[kernel].bandwidth for name, kernel in names.items()}
