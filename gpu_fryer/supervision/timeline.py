"""The time under load: new operands, each round's checks, injections, and each second's line."""

import asyncio
import itertools
from typing import cast, get_args

from gpu_fryer.planning.schedule import Schedule, make_schedule
from gpu_fryer.planning.settings import Injection, SensorFault, Settings
from gpu_fryer.processes.clock import now, sleep_until
from gpu_fryer.processes.protocol import PauseBurn, StartBurn, WorkerFault
from gpu_fryer.supervision.check_runner import run_checks
from gpu_fryer.supervision.run_body import RunTasks
from gpu_fryer.supervision.worker_pool import WorkerPool
from gpu_fryer.supervision.worker_supervisor import RunContext

_MIN_TURN_S = 0.5


async def run_load(pool: WorkerPool, context: RunContext, tasks: RunTasks) -> None:
    settings, run, start = context.settings, context.settings.run, now()
    schedule = make_schedule(run.duration_s, run.checks)
    turns = tasks.start(_renew_operands(pool, settings, schedule, start))
    rounds = tasks.start(_run_rounds(pool, context, schedule, start))
    for injection in settings.injections:
        tasks.start(_inject(pool, injection, start))

    for second in range(1, run.duration_s + 1):
        await sleep_until(start + second)
        if second == run.duration_s or pool.all_gone:
            break
        pool.tick(pool.monitors.take_samples())
        pool.require_host_reserve()

    # The last second's line waits for the last checks. Its readings end here all the same, so
    # that the wait for one hung GPU does not count against the others.
    samples = pool.monitors.take_samples()
    turns.cancel()
    for worker in pool.workers:
        worker.session.set_burn(PauseBurn())
    if not pool.all_gone:
        await asyncio.wait([rounds])
    await pool.finish()
    pool.tick(samples)


async def _renew_operands(
    pool: WorkerPool, settings: Settings, schedule: Schedule, start: float
) -> None:
    for number in itertools.count() if schedule.burn_s else []:
        at_s = number * schedule.turn_s(len(settings.precisions) or 1)
        if at_s > settings.run.duration_s - _MIN_TURN_S:
            return
        await sleep_until(start + at_s)
        for worker in pool.workers:
            worker.session.set_burn(StartBurn(number, settings.run.seed_of(number)))


async def _run_rounds(
    pool: WorkerPool, context: RunContext, schedule: Schedule, start: float
) -> None:
    run = context.settings.run
    if schedule.preview_at_s:
        await sleep_until(start + schedule.preview_at_s)
        least = dict.fromkeys(schedule.check_s, 0.0)
        await run_checks(pool.workers, least, run, schedule.rounds, context.emit)
    for number in range(schedule.rounds):
        await sleep_until(start + number * schedule.round_s + schedule.burn_s)
        if now() > start + run.duration_s and number:
            return
        await run_checks(pool.workers, schedule.check_s, run, number, context.emit)


async def _inject(pool: WorkerPool, injection: Injection, start: float) -> None:
    await sleep_until(start + injection.at_s)
    for worker in pool.workers:
        if worker.gpu.index != injection.gpu_idx:
            continue
        if injection.fault in get_args(WorkerFault):
            worker.session.inject(cast(WorkerFault, injection.fault))
        else:
            worker.monitor.faults.add(cast(SensorFault, injection.fault))
