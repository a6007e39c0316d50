"""A burn as a whole: the host's budget, the GPUs, their workers, and then the load."""

import os
from contextlib import suppress
from dataclasses import replace

from gpu_fryer.budget import HostBudget
from gpu_fryer.errors import Obstacle
from gpu_fryer.events import Idle, Incident
from gpu_fryer.processes.forker import Forker
from gpu_fryer.schedule import ERRANDS
from gpu_fryer.supervision.crew import Crew
from gpu_fryer.supervision.host_watch import HostWatch
from gpu_fryer.supervision.job import Job
from gpu_fryer.supervision.minder import Services
from gpu_fryer.supervision.occupancy import require_free_node
from gpu_fryer.supervision.panel import Panel
from gpu_fryer.supervision.recall import recall
from gpu_fryer.supervision.roster import call_roll
from gpu_fryer.supervision.timeline import run_load

_WORKER_ENVIRONMENT = {
    # A thread pool does not survive a fork, and a worker has no use for one.
    **dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"),
    # The fabric check's ranks are all on this node, and should be reachable from no other.
    **dict.fromkeys(["NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"], "lo"),
}
# Left over from other work, these would weaken the load or vary its results.
_UNSET = {
    *("CUDA_LAUNCH_BLOCKING", "NVIDIA_TF32_OVERRIDE", "PYTORCH_TUNABLEOP_ENABLED"),
    *("NCCL_ALGO", "NCCL_PROTO", "NCCL_MAX_NCHANNELS"),
}
# How long workers get for their last checks when the run is cut short.
_HALT_WAIT_S = 2.0


def worker_environment() -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in _UNSET}
    return inherited | _WORKER_ENVIRONMENT


class Burn(Job):
    _crew: Crew | None = None

    async def run(self) -> None:
        """Unless this is cut short, no minder is left running when it returns."""
        settings, emit, family = self._settings, self._emit, self._family
        host = HostWatch(settings, family)
        burn_only = ERRANDS.keys().isdisjoint(settings.run.checks)
        budget = HostBudget(*host.headroom(), 1, settings.run.simulated, burn_only)
        workers = Forker(family, "gpu_fryer_kernels.entry", worker_environment())
        if budget.fits:
            workers.start()  # importing torch is most of the start-up, so it overlaps the roll call

        roster = await call_roll(settings, emit, family)
        await recall(settings, roster, emit)
        if not roster.monitors:
            return None
        panel = Panel(roster, emit, self._chores)
        budget = replace(budget, workers=len(roster.monitors))
        try:
            if settings.skip_busy:
                await require_free_node(roster, settings)
            budget.require()
        except Obstacle as obstacle:
            emit(Incident(None, obstacle.code, str(obstacle)))
        else:
            services = Services(settings, emit, workers, host, budget)
            self._crew = crew = Crew(roster, panel, services, self._chores)
            if await crew.get_ready():
                return await run_load(crew, services, self._chores)
        # With no load, the burn still sees all that `status` would.
        return emit(Idle(await panel.sample_idle()))

    async def cut_short(self) -> None:
        if crew := self._crew:
            samples = crew.panel.take_samples()
            await crew.stop(_HALT_WAIT_S)
            if crew.second:
                with suppress(Exception):  # this may be the very thing that failed
                    crew.tick(samples)
