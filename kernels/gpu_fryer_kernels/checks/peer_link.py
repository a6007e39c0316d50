"""Random data goes to another GPU's memory and back, and must arrive unchanged.

Each worker shares a window. The first copy reads its start, which only its owner writes. That shows
that the later copies, which use the rest of it, really reach that GPU.
"""

import time
from collections.abc import Iterator
from itertools import pairwise

import torch

from gpu_fryer.processes.protocol import CopyStarted, CopyWith, RunCheck, Window
from gpu_fryer.records.events import CheckResult, PeerLink
from gpu_fryer.units import MIB
from gpu_fryer_kernels.context import CheckContext
from gpu_fryer_kernels.devices.base import PeerMemory
from gpu_fryer_kernels.meter import Meter
from gpu_fryer_kernels.mismatch import first_wrong_word
from gpu_fryer_kernels.not_run import first_line

_OWNERS_BYTES, _COPY_BYTES = 4 * MIB, 64 * MIB
_MIN_ROUND_TRIPS = 4
_ODD = 0x2545F4914F6CDD1D


def _owners_data(out: torch.Tensor, seed: int, gpu_idx: int) -> torch.Tensor:
    """Not random numbers, as those differ between models."""
    return torch.arange(len(out), out=out).add_(seed << 30 | gpu_idx << 20).mul_(_ODD)


class _Copier:
    def __init__(self, context: CheckContext, seed: int) -> None:
        self._context, self._device, self._seed = context, context.device, seed
        self._words = _COPY_BYTES // 8 // self._device.scale**2
        # Filling more than is sent keeps the GPU busy while the copies are launched, off the clock.
        self._buffer = context.arena.view(torch.int64)[: 4 * self._words]
        self._offset = _OWNERS_BYTES // self._device.scale**2
        self._generator = torch.Generator(self._device.place)
        self._generator.manual_seed(seed << 8 | context.reporter.gpu_idx)
        self.meters = {"write": Meter(), "read": Meter()}

    def copy(self, peer: PeerMemory, link: PeerLink, seconds: float) -> None:
        device, deadline = self._device, time.monotonic() + seconds
        sent, returned, *_ = self._buffer.split(self._words)
        expected, actual = sent[: self._offset // 8], returned[: self._offset // 8]
        torch.bitwise_not(_owners_data(expected, self._seed, link.partner_idx), out=actual)
        peer.read(0, actual)
        self._compare(expected, actual, link, "the first read")

        meters = {way: Meter() for way in self.meters}
        while link.checked <= _MIN_ROUND_TRIPS or time.monotonic() < deadline:
            self._buffer.random_(-(2**63), None, generator=self._generator)
            events = [device.record_event()]
            for move, data in ((peer.write, sent), (peer.read, returned)):
                for _ in range(self._context.injector.link_repeats):
                    move(self._offset, data)
                    device.moved(_COPY_BYTES, "peer")
                events.append(device.record_event())
            self._context.injector.corrupt_link(returned)
            events[-1].wait()
            for way, (start, end) in zip(meters, pairwise(events), strict=True):
                for meter in (meters[way], self.meters[way]):
                    meter.add(_COPY_BYTES, end.seconds_since(start))
            self._compare(sent, returned, link, "a round trip")
        link.bandwidths = {way: meter.bandwidth for way, meter in meters.items()}

    def _compare(self, sent: torch.Tensor, got: torch.Tensor, link: PeerLink, what: str) -> None:
        word = first_wrong_word(sent, got)
        link.checked, link.wrong = link.checked + 1, link.wrong + bool(word)
        if word and not link.first_wrong:
            link.first_wrong = (
                f"{what} by GPU {link.gpu_idx}, seed {self._seed}, offset {word.offset:#x}: "
                f"expected {word.expected_bits}, got {word.actual_bits}"
            )


def run(context: CheckContext, order: RunCheck, result: CheckResult) -> Iterator[None]:
    device, reporter, copier = context.device, context.reporter, _Copier(context, order.seed)
    own = context.arena[: _OWNERS_BYTES // device.scale**2].view(torch.int64)
    try:
        memory, handle = context.share((_OWNERS_BYTES + _COPY_BYTES) // device.scale**2)
        own, window = memory[: own.nbytes].view(torch.int64), Window(handle)
    except RuntimeError as error:
        window = Window(None, first_line(error))
    _owners_data(own, order.seed, reporter.gpu_idx)
    device.record_event().wait()
    reporter.send(window)

    while isinstance(step := (yield from context.next_order()), CopyWith):
        reporter.send(CopyStarted(opened=False))
        link, peer = PeerLink(reporter.gpu_idx, step.partner_idx), None
        try:
            peer = device.open_shared(step.handle)
            reporter.send(CopyStarted(opened=True))
            copier.copy(peer, link, step.seconds)
            peer.close()
        except RuntimeError as error:  # it may come from either end
            link.trouble, link.error = "failed" if peer else "refused", first_line(error)
        result.checked += link.checked
        reporter.send(link)

    # If its own memory has changed, its partners were right to find that.
    context.injector.corrupt("peer-link", own)
    if word := first_wrong_word(_owners_data(own.clone(), order.seed, reporter.gpu_idx), own):
        result.wrong += 1
        reporter.wrong_word("peer-link", order.seed, "its shared memory", word)
    result.bandwidths = {way: m.bandwidth for way, m in copier.meters.items() if m.seconds}
    result.unsupported = [] if result.checked else ["peer-link"]
