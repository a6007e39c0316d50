"""Each case's training step runs several times, and each operator must give the same bits."""

import hashlib
import time
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch

from gpu_fryer.processes.protocol import RunCheck
from gpu_fryer.records.events import CheckResult, Digest, WrongDigest
from gpu_fryer_kernels.context import CheckContext
from gpu_fryer_kernels.devices.base import DeviceEvent, HostCopy
from gpu_fryer_kernels.mismatch import bits
from gpu_fryer_kernels.not_run import NotRun, unless_a_gpu_fault
from gpu_fryer_kernels.training import case as cases
from gpu_fryer_kernels.training.digests import OperatorDigests
from gpu_fryer_kernels.training.step import Step

_MIN_REPEATS = 3
# After a difference, enough to see whether the operator often varies.
_REPEATS_TO_JUDGE = 8
_CASE_S, _MAX_CASES = 0.5, 12

Digests = tuple[int, ...]


class _Repeat(NamedTuple):
    digests: HostCopy
    end: DeviceEvent


@contextmanager
def _deterministic() -> Iterator[None]:
    """use_deterministic_algorithms would import torch's compiler."""
    torch.backends.cuda.matmul.fp32_precision = "ieee"
    torch.set_deterministic_debug_mode("error")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode("default")


class _Trial:
    """The repeats of one case. One is queued while the one before it runs."""

    def __init__(self, context: CheckContext, case: cases.TrainingCase) -> None:
        self._context, self._device, self.case = context, context.device, case
        self._step = Step(case, self._device.place)
        self.names: list[str] = []
        self.results = Counter[Digests]()
        self._errors: list[Exception] = []

    def _queue(self) -> _Repeat:
        with OperatorDigests(self._device.place, self._inspect) as recorder:
            try:
                self._step.run()
            except (IndexError, RuntimeError) as error:  # as a wrong index gives on the CPU
                if self._device.scale == 1:
                    raise
                self._errors.append(error)
        self.names = max(self.names, recorder.names, key=len)
        copy = self._device.copy_to_host_async(torch.stack(recorder.digests))
        return _Repeat(copy, self._device.record_event())

    def _inspect(self, output: torch.Tensor) -> None:
        self._context.injector.corrupt_some("training", output)

    def _collect(self, repeat: _Repeat) -> None:
        repeat.end.wait()
        self.results[tuple(repeat.digests.numpy().tolist())] += 1

    def _repeats_wanted(self) -> int:
        return (_REPEATS_TO_JUDGE if len(self.results) > 1 else _MIN_REPEATS) - self.results.total()

    def run(self, deadline: float) -> Generator[None, None, None]:
        while (wanted := self._repeats_wanted()) > 0:
            in_flight = self._queue()
            while (wanted := wanted - 1) > 0 or time.monotonic() < deadline:
                yield
                in_flight, before = self._queue(), in_flight
                self._collect(before)
            self._collect(in_flight)
        if len(self._errors) == self.results.total():
            raise RuntimeError(self._errors[0])

    def operator(self, place: int) -> str:
        return f"{self.names[place]} (operator {place + 1} of the {self.case.precision} step)"


def _report(context: CheckContext, trial: _Trial, named: bool) -> int:
    """Returns how many repeats were wrong."""
    case, reporter = trial.case, context.reporter
    (commonest, agreeing), *others = trial.results.most_common()
    if not others:
        values = np.array(commonest, np.int64)
        digest = hashlib.blake2b(values.tobytes(), digest_size=8).hexdigest()
        parts = "".join(hashlib.blake2b(v.tobytes(), digest_size=2).hexdigest() for v in values)
        names = [] if named else list(map(trial.operator, range(len(commonest))))
        facts = (case.precision, case.shape, case.seed)
        reporter.send(Digest(reporter.gpu_idx, *facts, digest, "training", False, parts, names))
        return 0
    place, actual = min(
        next(
            ((n, b) for n, (a, b) in enumerate(zip(commonest, other, strict=False)) if a != b),
            (0, 0),
        )
        for other, _ in others
    )
    both = bits(np.int64(commonest[place])), bits(np.int64(actual))
    where, repeats = trial.operator(place), trial.results.total()
    reporter.wrong(
        WrongDigest(reporter.gpu_idx, "training", case.seed, where, *both, agreeing, repeats)
    )
    return repeats - agreeing


def _run_cases(
    context: CheckContext, order: RunCheck, result: CheckResult, arena_bytes: int
) -> Iterator[None]:
    began, device = time.monotonic(), context.device
    least = len(cases.precisions_of(device.facts))
    count = 1 if order.same_seed else min(max(int(order.seconds / _CASE_S), least), _MAX_CASES)
    for number in range(count):
        case = cases.choose(order.case_seed(number), device.facts, arena_bytes, device.scale > 1)
        trial = _Trial(context, case)
        yield from trial.run(began + order.seconds * (number + 1) / count)
        result.checked += trial.results.total()
        result.wrong += _report(context, trial, case.precision in result.modes)
        result.modes += [case.precision] * (case.precision not in result.modes)
        del trial  # its memory is needed for the next one


def run(context: CheckContext, order: RunCheck, result: CheckResult) -> Iterator[None]:
    arena_bytes = context.arena.nbytes
    with context.device.freed(context.arena), _deterministic():
        try:
            with unless_a_gpu_fault():
                yield from _run_cases(context, order, result, arena_bytes)
        except NotRun as error:  # here, as its traceback holds memory that the arena needs
            result.not_run = str(error)
