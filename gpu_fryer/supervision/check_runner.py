"""Sending the workers on one round's errands: singly, one at a time, or all together."""

import asyncio
import os
from collections.abc import Callable
from contextlib import nullcontext, suppress

from msgspec.structs import replace

from gpu_fryer.planning.schedule import ERRANDS
from gpu_fryer.processes.clock import now
from gpu_fryer.processes.protocol import RunCheck
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import Check, CheckResult, Incident, Observation
from gpu_fryer.supervision.worker_session import WorkerSession
from gpu_fryer.supervision.worker_supervisor import HANG_S, WorkerSupervisor

# Long enough for a hung worker to be found out, and for those queued behind it to have their go.
_OVERTIME_S = HANG_S + 3
# NCCL takes seconds to connect its ranks.
_FABRIC_OVERTIME_S = 25.0


async def run_errands(
    workers: list[WorkerSupervisor],
    seconds: dict[Check, float],
    seed: int,
    emit: Callable[[Observation], None],
) -> None:
    """This always ends. A GPU that has not finished a check by then lacks that evidence."""
    errands = [RunCheck(check, seed, its_seconds) for check, its_seconds in seconds.items()]
    apart = [each for each in errands if ERRANDS[each.check].company in ("alone", "one at a time")]
    await _each(workers, apart)
    for errand in errands:
        if ERRANDS[errand.check].company == "together":
            await _each(workers, [errand])
        elif ERRANDS[errand.check].company == "collective":
            await _fabric(workers, seed, errand.seconds, emit)


async def _each(workers: list[WorkerSupervisor], errands: list[RunCheck]) -> None:
    """A GPU that waits for its turn goes on burning."""
    locks = {
        e.check: asyncio.Lock() for e in errands if ERRANDS[e.check].company == "one at a time"
    }

    async def run(session: WorkerSession) -> None:
        for errand in errands:
            left_s = errand.seconds / (len(workers) if errand.check in locks else 1)
            while await session.available():
                async with locks.get(errand.check) or nullcontext():
                    began = now()
                    if await session.perform(replace(errand, seconds=max(left_s, 0))):
                        break
                    left_s -= now() - began

    limit_s = sum(errand.seconds for errand in errands) + _OVERTIME_S
    with suppress(TimeoutError):
        await asyncio.wait_for(asyncio.gather(*(run(each.session) for each in workers)), limit_s)


async def _fabric(
    workers: list[WorkerSupervisor], seed: int, seconds: float, emit: Callable[[Observation], None]
) -> None:
    whole_cards = [worker for worker in workers if not worker.gpu.mig_parent]
    for worker in workers:
        if worker not in whole_cards or len(whole_cards) < 2:
            emit(CheckResult(worker.gpu.index, "fabric", unsupported=["fabric"]))
    if len(ranks := [worker for worker in whole_cards if worker.ready]) < 2:
        return

    # The ranks meet in a file that needs no writable folder, and that cannot be left behind.
    with os.fdopen(os.memfd_create("rendezvous")) as file:
        path = f"/proc/{os.getpid()}/fd/{file.fileno()}"
        performances = [
            asyncio.create_task(
                worker.session.perform(RunCheck("fabric", seed, seconds, rank, len(ranks), path))
            )
            for rank, worker in enumerate(ranks)
        ]
        try:
            for done in asyncio.as_completed(performances, timeout=seconds + _FABRIC_OVERTIME_S):
                if not await done:
                    said = [f"GPU {m.gpu.index}: {m.complaint}" for m in ranks if m.complaint]
                    cause = said[0] if said else "a worker was lost"
                    break
            else:
                return
        except TimeoutError:
            cause = f"a rank or a link is stuck: it ran {_FABRIC_OVERTIME_S:.0f} s over its time"
        finally:
            for performance in performances:
                performance.cancel()
    emit(Incident(None, Code.FABRIC_INCOMPLETE, f"the all-reduce broke off: {cause}", "fabric"))
    for worker in ranks:
        worker.dismiss_if_on("fabric")
