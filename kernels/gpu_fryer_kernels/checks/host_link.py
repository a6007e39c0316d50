"""Random data goes to pinned host memory and back, and must arrive unchanged."""

import time
from collections.abc import Iterator

import torch

from gpu_fryer.processes.protocol import RunCheck
from gpu_fryer.records.events import CheckResult
from gpu_fryer_kernels.context import CheckContext
from gpu_fryer_kernels.meter import Meter
from gpu_fryer_kernels.mismatch import first_wrong_word

_MIN_ROUND_TRIPS = 4


def run(context: CheckContext, order: RunCheck, result: CheckResult) -> Iterator[None]:
    deadline, device, pinned = time.monotonic() + order.seconds, context.device, context.pinned
    # Filling more than is sent keeps the GPU busy while the copies are launched, off the clock.
    buffer = context.arena.view(torch.int64)[: 16 * len(pinned)]
    sent, returned, *_ = buffer.split(len(pinned))
    size_bytes = pinned.nbytes * device.scale**2
    generator = torch.Generator(device.place).manual_seed(order.seed)
    to_host, to_device = Meter(), Meter()
    while result.checked < _MIN_ROUND_TRIPS or time.monotonic() < deadline:
        buffer.random_(-(2**63), None, generator=generator)
        events = [device.record_event()]
        for target, source in ((pinned, sent), (returned, pinned)):
            target.copy_(source, non_blocking=True)
            device.moved(size_bytes, "host")
            events.append(device.record_event())
        context.injector.corrupt("host-link", returned)
        events[-1].wait()
        to_host.add(size_bytes, events[1].seconds_since(events[0]))
        to_device.add(size_bytes, events[2].seconds_since(events[1]))

        result.checked += 1
        if word := first_wrong_word(sent, returned):
            result.wrong += 1
            place = word.offset // sent.itemsize
            side = "device" if int(pinned[place]) == int(sent[place]) else "host"
            context.reporter.wrong_word("host-link", order.seed, f"a copy to the {side}", word)
        yield
    result.bandwidths = {"to_host": to_host.bandwidth, "to_device": to_device.bandwidth}
