"""Running a check of pairs. Workers never wait for each other, so a hang belongs to one pair."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from gpu_fryer.checks import SPECS
from gpu_fryer.processes.clock import now
from gpu_fryer.processes.protocol import CopyStarted, CopyWith, EndCheck, RunCheck, Window
from gpu_fryer.records.events import CheckResult, Observation, PeerLink
from gpu_fryer.supervision.worker_supervisor import WorkerSupervisor

_MAX_STEP_S = 0.5
_HUNG_AFTER_S = 5.0
# Enough for a GPU to hang with two partners, and for their workers to be replaced.
_OVERTIME_S = 25.0
_MAX_FAILURES = 2
# An error that a partner's death caused can arrive before the news of that death.
_SETTLE_S = 0.2
_END_WAIT_S = 3.0


class _Member:
    def __init__(self, worker: WorkerSupervisor, order: RunCheck) -> None:
        self.worker, self.index, self._order = worker, worker.gpu.index, order
        self._check: asyncio.Task[bool] | None = None
        self._window: Window | None = None

    @property
    def in_check(self) -> bool:
        return bool(self._check and not self._check.done() and self.worker.ready)

    async def window(self) -> Window | None:
        """A worker that has been replaced joins the check again. None if there is no worker."""
        session = self.worker.session
        while not (self.in_check and self._window):
            if not await session.available():
                return None
            session.answers = asyncio.Queue()
            self._check = asyncio.create_task(session.run_check(self._order))
            self._window = (
                answer if isinstance(answer := await session.answers.get(), Window) else None
            )
        return self._window

    async def copy(self, order: CopyWith) -> PeerLink | None:
        """None if the worker was lost for another reason."""
        session = self.worker.session
        session.send(order)
        answer = await session.answers.get()
        while isinstance(answer, CopyStarted):
            opened = answer.opened
            try:
                answer = await asyncio.wait_for(session.answers.get(), _HUNG_AFTER_S)
            except TimeoutError:
                if await self.worker.stall_reason() or not session.answers.empty():
                    continue
                await self.restart()
                what = "copies" if opened else "opening of that memory"
                error = f"GPU {self.index}'s {what} did not end within {_HUNG_AFTER_S:g} s"
                trouble: Literal["hung", "refused"] = "hung" if opened else "refused"
                return PeerLink(self.index, order.partner_idx, trouble=trouble, error=error)
        if isinstance(answer, PeerLink) and answer.trouble == "failed":
            await self.restart()  # its CUDA context is of no more use
        return answer if isinstance(answer, PeerLink) else None

    async def restart(self) -> None:
        await self.worker.restart_if_in(self._order.check)
        await self.left()

    async def left(self) -> None:
        if self._check:
            await asyncio.wait([self._check], timeout=_END_WAIT_S)


async def _copy(member: _Member, partner: _Member, seconds: float) -> PeerLink | None:
    """It is done again if either worker is lost meanwhile."""
    while all(windows := await asyncio.gather(member.window(), partner.window())):
        own, window = windows
        assert own and window
        if not (own.handle and window.handle):
            error = own.error or window.error
            return PeerLink(member.index, partner.index, trouble="refused", error=error)
        if not member.in_check:
            continue
        if not (link := await member.copy(CopyWith(partner.index, window.handle, seconds))):
            continue
        if link.wrong or link.trouble:
            await asyncio.sleep(0 if link.trouble == "refused" else _SETTLE_S)
            if not partner.in_check:
                continue
        return link
    return None


async def run_pairs(
    workers: list[WorkerSupervisor],
    order: RunCheck,
    named: bool,
    emit: Callable[[Observation], None],
) -> None:
    plan = SPECS[order.check].steps
    assert plan
    steps = plan([worker.gpu for worker in workers if worker.setup], named)
    steps *= max(int(order.seconds / _MAX_STEP_S / (len(steps) or 1)), 1)
    paired = {index for step in steps for pair in step for index in pair}
    members = {w.gpu.index: _Member(w, order) for w in workers if w.gpu.index in paired}
    for worker in workers:
        if worker.setup and worker.gpu.index not in paired:
            emit(CheckResult(worker.gpu.index, order.check, unsupported=[order.check]))
    failed: set[frozenset[int]] = set()
    """The pairs that have cost a worker."""

    async def copy(index: int, partner_idx: int, seconds: float) -> None:
        pair, failures = frozenset({index, partner_idx}), Counter(i for p in failed for i in p)
        if pair in failed or max(failures[each] for each in pair) >= _MAX_FAILURES:
            return
        if link := await _copy(members[index], members[partner_idx], seconds):
            emit(link)
            if link.trouble and not members[index].in_check:
                failed.add(pair)

    end = now() + order.seconds
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(order.seconds + _OVERTIME_S):
                for done, step in enumerate(steps):
                    seconds = min(max(end - now(), 0) / (len(steps) - done), _MAX_STEP_S)
                    await asyncio.gather(*(copy(*pair, seconds) for pair in step))
                # So that a replaced worker also gives its result.
                await asyncio.gather(*(member.window() for member in members.values()))
    finally:
        for member in members.values():
            member.worker.session.send(EndCheck())
    await asyncio.gather(*(member.left() for member in members.values()))
