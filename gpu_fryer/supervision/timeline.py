"""The time under load: whose turn it is, the errands, the injector, and a line each second."""

import asyncio
import itertools
from typing import cast, get_args

from gpu_fryer.planning.schedule import Schedule, make_schedule
from gpu_fryer.planning.settings import Injection, SensorFault, Settings
from gpu_fryer.processes.clock import now, sleep_until
from gpu_fryer.processes.protocol import PauseBurn, StartBurn, WorkerFault
from gpu_fryer.supervision.check_runner import run_errands
from gpu_fryer.supervision.run_body import RunTasks
from gpu_fryer.supervision.worker_pool import WorkerPool
from gpu_fryer.supervision.worker_supervisor import RunContext

_MIN_TURN_S = 0.5


async def run_load(pool: WorkerPool, context: RunContext, tasks: RunTasks) -> None:
    settings, run, start = context.settings, context.settings.run, now()
    schedule = make_schedule(run.duration_s, run.checks)
    turns = tasks.start(_take_turns(pool, settings, schedule, start))
    rounds = tasks.start(_send_on_errands(pool, context, schedule, start))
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
        worker.session.take_turn(PauseBurn())
    if not pool.all_gone:
        await asyncio.wait([rounds])
    await pool.finish()
    pool.tick(samples)


async def _take_turns(
    pool: WorkerPool, settings: Settings, schedule: Schedule, start: float
) -> None:
    for number in itertools.count() if schedule.burn_s else []:
        at_s = number * schedule.turn_s(len(settings.precisions) or 1)
        if at_s > settings.run.duration_s - _MIN_TURN_S:
            return
        await sleep_until(start + at_s)
        for worker in pool.workers:
            worker.session.take_turn(StartBurn(number, settings.run.seed + number))


async def _send_on_errands(
    pool: WorkerPool, context: RunContext, schedule: Schedule, start: float
) -> None:
    run = context.settings.run
    if schedule.preview_at_s:
        await sleep_until(start + schedule.preview_at_s)
        least = dict.fromkeys(schedule.errand_s, 0.0)
        await run_errands(pool.workers, least, run.seed + schedule.rounds, context.emit)
    for number in range(schedule.rounds):
        await sleep_until(start + number * schedule.round_s + schedule.burn_s)
        if now() > start + run.duration_s and number:
            return
        await run_errands(pool.workers, schedule.errand_s, run.seed + number, context.emit)


async def _inject(pool: WorkerPool, injection: Injection, start: float) -> None:
    await sleep_until(start + injection.at_s)
    for worker in pool.workers:
        if worker.gpu.index != injection.gpu_idx:
            continue
        if injection.fault in get_args(WorkerFault):
            worker.session.drill(cast(WorkerFault, injection.fault))
        else:
            worker.monitor.faults.add(cast(SensorFault, injection.fault))
