"""Many programs do the same work, on whichever SM they land. The commonest result is right."""

import hashlib
import itertools
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from gpu_fryer.processes.protocol import RunCheck
from gpu_fryer.records.events import CheckResult, LoadFacts, Shape, WrongDigest
from gpu_fryer_kernels.context import CheckContext
from gpu_fryer_kernels.mismatch import bits
from gpu_fryer_kernels.triton_kernels.catalog import ATOMIC_SLOTS, UNITS

_PROGRAMS_PER_SM = 64
# The interpreter takes milliseconds for each program, and the worker must keep answering.
_INTERPRETED_AT_ONCE = 12
_UNITS = (*UNITS, "atomic")


def _report(
    context: CheckContext, seed: int, votes: npt.NDArray[Any], sms: npt.NDArray[Any]
) -> int:
    """Returns how many programs were wrong. `sms` has each one's SM at its start and its end."""
    results, counts = np.unique(votes, axis=0, return_counts=True)
    differs = votes != (commonest := results[counts.argmax()])
    wrong = np.flatnonzero(differs.any(1))
    # A program that was moved to another SM points to neither.
    named = np.unique([start for start, end in sms[wrong] if start == end])
    where = ", ".join(f"SM {sm}" for sm in named[:4]) or "an unknown SM"
    where += f" and {len(named) - 4} more" * (len(named) > 4)
    units = [name for name, its in zip(_UNITS, differs.T, strict=True) if its.any()]
    # The integer unit also makes the digests of the others.
    where += f" (perhaps the {units[0] if len(units) == 1 else 'integer'} unit)"
    unit = int(differs[wrong[0]].argmax())
    values = bits(commonest[unit]), bits(votes[wrong[0], unit])
    gpu_idx = context.reporter.gpu_idx
    context.reporter.wrong(
        WrongDigest(gpu_idx, "sm", seed, where, *values, int(counts.max()), len(votes))
    )
    return len(wrong)


def run(context: CheckContext, order: RunCheck, result: CheckResult) -> Iterator[None]:
    deadline, device, kernels = time.monotonic() + order.seconds, context.device, context.kernels()
    sizes, reached = kernels.constants("units"), set[int]()
    programs = device.facts.sm_count * (_PROGRAMS_PER_SM if sizes["ON_GPU"] else 1)
    at_once = programs if sizes["ON_GPU"] else _INTERPRETED_AT_ONCE
    shape = Shape(sizes["STEPS"], sizes["SIDE"], sizes["SIDE"])
    for number in itertools.count():
        generator = torch.Generator(device.place).manual_seed(seed := order.case_seed(number))
        values = torch.empty(shape.m, shape.n, shape.k, device=device.place)
        values.uniform_(-1, 1, generator=generator)
        digests = torch.zeros(programs, len(UNITS) + 2, dtype=torch.int64, device=device.place)
        counters = torch.zeros(programs, ATOMIC_SLOTS, dtype=torch.int32, device=device.place)
        for first in range(0, programs, at_once):
            kernels.launch(
                "units", min(at_once, programs - first), values, digests, counters, first
            )
            yield
        votes = torch.cat([digests[:, 1:-1], counters.view(torch.int64).sum(1, keepdim=True)], 1)
        context.injector.corrupt("sm", votes)
        copies = [
            device.copy_to_host_async(each) for each in (votes, digests[:, :: len(UNITS) + 1])
        ]
        device.record_event().wait()
        found, sms = (copy.numpy() for copy in copies)
        reached.update(np.unique(sms[sms[:, 0] == sms[:, 1], 0]).tolist())
        result.checked, result.sms_reached = result.checked + programs, len(reached)
        if (found != found[0]).any():
            result.wrong += _report(context, seed, found, sms)
        elif not number:  # for the vote among GPUs, as all SMs could be wrong alike
            digest = hashlib.blake2b(found[0].tobytes(), digest_size=8).hexdigest()
            context.reporter.digest("sm", LoadFacts("fp32", shape, False), seed, False, digest)
        if time.monotonic() > deadline:
            return
