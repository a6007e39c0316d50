"""Running one round's checks on the workers, each in its mode."""

import asyncio
import os
from collections.abc import Callable
from contextlib import nullcontext, suppress

from msgspec.structs import replace

from gpu_fryer.checks import SPECS
from gpu_fryer.checks.spec import Mode
from gpu_fryer.processes.clock import now
from gpu_fryer.processes.protocol import RunCheck
from gpu_fryer.records.events import Check, CheckResult, Incident, Observation, Run
from gpu_fryer.supervision.pair_runner import run_pairs
from gpu_fryer.supervision.worker_session import WorkerSession
from gpu_fryer.supervision.worker_supervisor import HANG_S, WorkerSupervisor

# Long enough to find a hung worker, and for the GPUs that waited for it to run the check.
_OVERTIME_S = HANG_S + 3
# NCCL takes seconds to connect its ranks.
_COLLECTIVE_OVERTIME_S = 25.0
_FOLLOW_UP_S = 1.0


async def run_checks(
    workers: list[WorkerSupervisor],
    seconds: dict[Check, float],
    run: Run,
    round_number: int,
    emit: Callable[[Observation], None],
) -> None:
    """This always ends. A GPU that has not finished a check by then lacks that evidence."""

    def order_for(check: Check, its_s: float) -> RunCheck:
        return RunCheck(check, run.seed_of(round_number), its_s, same_seed=run.same_seed)

    def orders(*modes: Mode) -> list[RunCheck]:
        return [order_for(c, its_s) for c, its_s in seconds.items() if SPECS[c].mode in modes]

    await _run_on_each(workers, orders(Mode.INDEPENDENT, Mode.SERIAL))
    for order in orders(Mode.SYNCHRONIZED):
        await _run_on_each(workers, [order])
    for order in orders(Mode.PAIRED):
        await run_pairs(workers, order, order.check in run.named_checks, emit)
    for order in orders(Mode.COLLECTIVE):
        completed = await _run_collective(workers, order, emit)
        results = filter(None, (worker.session.last_result for worker in workers))
        wrong = sum(result.check == order.check and result.wrong > 0 for result in results)
        if (not completed or wrong > 1) and (follow_up := SPECS[order.check].follow_up):
            await run_pairs(workers, order_for(follow_up, _FOLLOW_UP_S), True, emit)


async def _run_on_each(workers: list[WorkerSupervisor], orders: list[RunCheck]) -> None:
    """A GPU that waits for its turn goes on with the burn."""
    locks = {each.check: asyncio.Lock() for each in orders if SPECS[each.check].mode is Mode.SERIAL}

    async def run(session: WorkerSession) -> None:
        for order in orders:
            left_s = order.seconds / (len(workers) if order.check in locks else 1)
            while await session.available():
                async with locks.get(order.check) or nullcontext():
                    began = now()
                    if await session.run_check(replace(order, seconds=max(left_s, 0))):
                        break
                    left_s -= now() - began

    limit_s = sum(order.seconds + SPECS[order.check].overtime_s for order in orders) + _OVERTIME_S
    with suppress(TimeoutError):
        await asyncio.wait_for(asyncio.gather(*(run(each.session) for each in workers)), limit_s)


async def _run_collective(
    workers: list[WorkerSupervisor], order: RunCheck, emit: Callable[[Observation], None]
) -> bool:
    """Returns False if it stopped before its end."""
    whole_cards = [worker for worker in workers if not worker.gpu.mig_parent]
    for worker in workers:
        if worker not in whole_cards or len(whole_cards) < 2:
            emit(CheckResult(worker.gpu.index, order.check, unsupported=[order.check]))
    if len(ranks := [worker for worker in whole_cards if worker.ready]) < 2:
        return True

    # The ranks meet in a file that needs no writable directory, and that cannot be left behind.
    with os.fdopen(os.memfd_create("rendezvous")) as file:
        order = replace(
            order, ranks=len(ranks), rendezvous=f"/proc/{os.getpid()}/fd/{file.fileno()}"
        )
        tasks = [
            asyncio.create_task(worker.session.run_check(replace(order, rank=rank)))
            for rank, worker in enumerate(ranks)
        ]
        try:
            for done in asyncio.as_completed(tasks, timeout=order.seconds + _COLLECTIVE_OVERTIME_S):
                if not await done:
                    failed = (worker for worker in ranks if worker.collective_error)
                    errors = (f"GPU {each.gpu.index}: {each.collective_error}" for each in failed)
                    cause = next(errors, "a worker was lost")
                    break
            else:
                return True
        except TimeoutError:
            cause = f"a GPU or a link is stuck: it ran {_COLLECTIVE_OVERTIME_S:.0f} s over its time"
        finally:
            for task in tasks:
                task.cancel()
    message = f"the {order.check} check stopped before its end: {cause}"
    emit(Incident(None, SPECS[order.check].incomplete, message, order.check))
    await asyncio.gather(*(worker.restart_if_in(order.check) for worker in ranks))
    return False
