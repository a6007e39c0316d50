"""A burn as a whole: the host's budget, the GPUs, their workers, and then the load."""

import os
from contextlib import suppress
from dataclasses import replace

from gpu_fryer.checks import SPECS
from gpu_fryer.errors import FindingError
from gpu_fryer.planning.budget import HostBudget
from gpu_fryer.processes.children import ForkServerClient
from gpu_fryer.records.events import Idle, Incident
from gpu_fryer.supervision.memory_watch import MemoryWatch
from gpu_fryer.supervision.monitors import Monitors
from gpu_fryer.supervision.occupancy import require_free_node
from gpu_fryer.supervision.run_body import ONE_THREAD, RunBody
from gpu_fryer.supervision.timeline import run_load
from gpu_fryer.supervision.worker_pool import WorkerPool
from gpu_fryer.supervision.worker_supervisor import RunContext

# How long workers get for their last checks when the run is cut short.
_STOP_WAIT_S = 2.0


def worker_environment() -> dict[str, str]:
    of_checks = {name: value for spec in SPECS.values() for name, value in spec.environment.items()}
    merged = {**os.environ, **ONE_THREAD, **of_checks}
    return {name: value for name, value in merged.items() if value is not None}


class BurnRun(RunBody):
    _pool: WorkerPool | None = None

    async def run(self) -> None:
        """Unless this is cut short, no worker is left running when it returns."""
        settings, emit, processes = self._settings, self._emit, self._processes
        host = MemoryWatch(settings, processes)
        burn_only = not any(SPECS[check].mode for check in settings.run.checks)
        extra_bytes = sum(SPECS[check].host_bytes for check in settings.run.checks)
        budget = HostBudget(*host.headroom(), 1, settings.run.simulated, burn_only, extra_bytes)
        workers = ForkServerClient(processes, "gpu_fryer_kernels.entry", worker_environment())
        if budget.fits:
            workers.start()  # importing torch is most of the start-up, so it begins first

        inventory, hardware = await self._start()
        self._tasks.start(hardware.watch())
        if not inventory.monitors:
            return None
        monitors = Monitors(inventory, emit, self._tasks)
        budget = replace(budget, workers=len(inventory.monitors))
        try:
            if settings.skip_busy:
                await require_free_node(inventory, settings)
            budget.require()
        except FindingError as error:
            emit(Incident(None, error.code, str(error)))
        else:
            context = RunContext(settings, emit, workers, host, budget)
            self._pool = pool = WorkerPool(inventory, monitors, context, self._tasks)
            if await pool.get_ready():
                await run_load(pool, context, self._tasks)
                return await hardware.read()
        # With no load, the burn still sees all that `status` would.
        return emit(Idle(await monitors.sample_idle()))

    async def cut_short(self) -> None:
        if pool := self._pool:
            samples = pool.monitors.take_samples()
            await pool.stop(_STOP_WAIT_S)
            if pool.second:
                with suppress(Exception):  # this may be the very thing that failed
                    pool.tick(samples)
