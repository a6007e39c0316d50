"""An all-reduce among the workers, of integers whose sum each of them knows.

A rank can block in here for ever. The supervisor keeps the deadline, and then replaces them all.
"""

import time
from collections.abc import Iterator

import torch
import torch.distributed as dist

from gpu_fryer.errors import FindingError
from gpu_fryer.nvidia.cuda_errors import is_own_fault
from gpu_fryer.processes.protocol import RunCheck
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import CheckResult
from gpu_fryer.units import MIB
from gpu_fryer_kernels.context import CheckContext
from gpu_fryer_kernels.known_sum import KnownSum, bus_bytes
from gpu_fryer_kernels.meter import Meter

# The same on every rank, so three of these must fit the smallest arena.
_SIZE_BYTES = 240 * MIB
_MIN_REDUCTIONS = 4


def run(context: CheckContext, order: RunCheck, result: CheckResult) -> Iterator[None]:
    try:
        backend = "nccl" if context.device.place.type == "cuda" else "gloo"
        store = dist.FileStore(order.rendezvous, order.ranks)
        dist.init_process_group(backend, store=store, rank=order.rank, world_size=order.ranks)
        yield from _reduce(context, order, result)
        dist.destroy_process_group()
    except RuntimeError as error:
        if is_own_fault(str(error)):
            raise
        # Most often another rank has died, which says nothing about this GPU.
        raise FindingError(Code.FABRIC_INCOMPLETE, " ".join(str(error).split())) from error


def _reduce(context: CheckContext, order: RunCheck, result: CheckResult) -> Iterator[None]:
    device, ranks = context.device, order.ranks
    memory = context.arena[: 3 * _SIZE_BYTES // device.scale**2].view(torch.int32).view(3, -1)
    data = memory[0]
    known, sent_bytes, meter = (
        KnownSum(memory[1:], order.rank, ranks),
        bus_bytes(_SIZE_BYTES, ranks),
        Meter(),
    )
    deadline = time.monotonic() + order.seconds
    while True:
        go_on = result.checked < _MIN_REDUCTIONS or time.monotonic() < deadline
        all_go_on = torch.tensor([int(go_on)], device=device.place)
        dist.all_reduce(all_go_on, dist.ReduceOp.MIN)
        if not all_go_on:
            break
        known.part(data, order.seed + result.checked)
        start = device.record_event()
        dist.all_reduce(data)
        device.moved(sent_bytes, "fabric")
        end = device.record_event()
        context.injector.corrupt("fabric", data)
        end.wait()
        meter.add(sent_bytes, end.seconds_since(start))

        word = known.first_wrong(data, order.seed + result.checked)
        result.checked += 1
        if word:
            result.wrong += 1
            context.reporter.wrong_word("fabric", order.seed, "the sum", word)
        yield
    result.ranks, result.bandwidths = ranks, {"bus": meter.bandwidth}
