"""One rank of a network test: all-reduces with every byte checked.

torch's own store would open a second port, so the ranks' keys go through the supervisors.
"""

import itertools
import os
import statistics
import threading
import time
from collections.abc import Iterator

import torch
import torch.distributed as dist

from gpu_fryer.host.traffic import sent_bytes
from gpu_fryer.nvidia.cuda_errors import classify, is_own_fault
from gpu_fryer.processes.channel import ParentChannel
from gpu_fryer.processes.protocol import Finished, Open, OpenRank, RankDone, StartRank, StoreKey
from gpu_fryer.records.codes import Code
from gpu_fryer.records.network_events import MAX_TEXT_CHARS, Ending, Transfer
from gpu_fryer_kernels.devices.cuda import CudaDevice
from gpu_fryer_kernels.known_sum import KnownSum, bus_bytes

_MIN_STEPS, _GROWTH = 3, 4
_POLL_S = 0.01
# The median step hides a busy host's short delays. It must not hide a link that drops.
_STALL_S = 2.0
_OF_THE_HOST = (Code.NOT_ENOUGH_MEMORY, Code.WRONG_TORCH_BUILD, Code.FABRIC_NOT_READY)


def _relay_keys(channel: ParentChannel, store: dist.Store, known: set[str]) -> None:
    while True:
        for key in set(store.list_keys()) - known:
            known.add(key)
            channel.send(StoreKey(key, store.get(key)))
        while channel.has_message(_POLL_S):
            _take_key(channel.expect(StoreKey), store, known)


def _take_key(message: StoreKey, store: dist.Store, known: set[str]) -> None:
    known.add(message.key)
    store.set(message.key, message.value)  # type: ignore[arg-type]


class Exchange:
    """The next all-reduce is already running while the last one is checked."""

    def __init__(self, place: torch.device, order: OpenRank) -> None:
        memory = torch.empty(4, order.size_bytes // 4, dtype=torch.int32, device=place)
        self._buffers, self._order = memory[:2], order
        self._known = KnownSum(memory[2:], order.rank, order.ranks)
        self._result = Transfer(ending="passed")
        # CUDA loads each kernel on first use.
        self._known.first_wrong(self._known.part(self._buffers[0], 0), 0)

    def _steps(self, first: int, count: int) -> Iterator[float]:
        """The time at the start, and after each step's check."""

        def filled(step: int) -> torch.Tensor:
            return self._known.part(self._buffers[step % 2], self._order.seed + step)

        work = dist.all_reduce(filled(first), async_op=True)
        yield time.monotonic()
        for step in range(first, first + count):
            following = filled(step + 1) if step + 1 < first + count else None
            work.wait()
            if following is not None:
                work = dist.all_reduce(following, async_op=True)
            self._check(step)
            yield time.monotonic()

    def _check(self, step: int) -> None:
        result, seed = self._result, self._order.seed + step
        result.checked_bytes += self._order.size_bytes
        word = self._known.first_wrong(self._buffers[step % 2], seed)
        if word and result.ending == "passed":
            what = f"expected {word.expected_bits}, got {word.actual_bits}"
            result.ending, result.detail = "wrong", f"seed {seed}, offset {word.offset:#x}: {what}"

    def run(self) -> Transfer:
        """Batches of steps grow until any rank's time is up."""
        order, place = self._order, self._buffers.device
        list(self._steps(0, 1))  # this connects the ranks
        deadline, done, steps_s = time.monotonic() + order.seconds, 1, list[float]()
        count = _MIN_STEPS
        while count:
            moments = list(self._steps(done, count))
            steps_s += (end - start for start, end in itertools.pairwise(moments))
            done += count
            fitting = int((deadline - moments[-1]) * count / (moments[-1] - moments[0]))
            wanted = torch.tensor([min(fitting, _GROWTH * count)], device=place)
            dist.all_reduce(wanted, dist.ReduceOp.MIN)
            count = min(int(wanted), _GROWTH * count) if wanted >= _MIN_STEPS else 0
        step_s = statistics.median(steps_s)
        if max(steps_s) > step_s + _STALL_S:
            step_s = statistics.fmean(steps_s)
        self._result.bytes_per_s = bus_bytes(order.size_bytes, order.ranks) / step_s
        return self._result


def serve(channel: ParentChannel, order: OpenRank) -> None:
    os.environ.update(order.environment)
    place = CudaDevice(Open(order.gpu, None, [])).place if order.gpu else torch.device("cpu")
    exchange, store, known = Exchange(place, order), dist.HashStore(), set[str]()
    before = sent_bytes(order.rail, order.host_root) if order.rail else None
    channel.send(Finished())
    while not isinstance(message := channel.receive(), StartRank):
        assert isinstance(message, StoreKey), message
        _take_key(message, store, known)
    threading.Thread(target=_relay_keys, args=(channel, store, known), daemon=True).start()
    try:
        backend = "nccl" if order.gpu else "gloo"
        dist.init_process_group(backend, store=store, rank=order.rank, world_size=order.ranks)
        transfer = exchange.run()
    except RuntimeError as error:
        if is_own_fault(str(error)):
            raise
        ending: Ending = "not run" if classify(str(error), False) in _OF_THE_HOST else "failed"
        transfer = Transfer(ending=ending, detail=" ".join(str(error).split())[:MAX_TEXT_CHARS])
    after = sent_bytes(order.rail, order.host_root) if order.rail else None
    if before is not None and after is not None and after >= before:
        transfer.carried_bytes = after - before
    channel.send(RankDone(transfer))
    threading.Event().wait()  # its partner may still be reading, so the supervisor ends it
