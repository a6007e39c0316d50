"""One node's part of `gpu-fryer network`: all that `status` sees, and then the rails."""

import asyncio
import os
import socket

from gpu_fryer.errors import FindingError
from gpu_fryer.network import participant
from gpu_fryer.network.coordinator import Coordinator
from gpu_fryer.network.members import Members
from gpu_fryer.network.messages import (
    Join,
)
from gpu_fryer.network.placement import Address
from gpu_fryer.planning.budget import HostBudget
from gpu_fryer.processes.children import ForkServerClient
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import Gpu, Incident, Progress
from gpu_fryer.supervision import occupancy
from gpu_fryer.supervision.inventory import Inventory
from gpu_fryer.supervision.memory_watch import MemoryWatch
from gpu_fryer.supervision.monitors import Monitors
from gpu_fryer.supervision.rail_tester import RailTester
from gpu_fryer.supervision.run_body import ONE_THREAD, RunBody


class NetworkRun(RunBody):
    async def run(self) -> None:
        settings, placement = self._settings, self._settings.placement
        run, join_s = settings.run, settings.join_s
        fingerprint = placement.fingerprint(run.simulated)
        memory = MemoryWatch(settings, self._processes).headroom()
        workers = ForkServerClient(
            self._processes, "gpu_fryer_kernels.entry", os.environ | ONE_THREAD
        )
        workers.start()

        inventory, host = await self._start()
        if inventory.gpus:
            samples = await Monitors(inventory, self._emit, self._tasks).sample_idle()
            self._emit(Progress(1, samples))
        # A node that cannot test still joins, so that the others need not wait for it.
        gpus = []
        try:
            HostBudget(*memory, len(inventory.monitors), run.simulated).require()
            gpus = await _idle_cards(inventory)
        except FindingError as error:
            self._emit(Incident(None, error.code, str(error)))

        to: Address | socket.socket | None = placement.rendezvous
        coordinating = None
        if not placement.rank:
            members = Members(placement, fingerprint)
            try:
                to = await members.listen()
            except OSError as error:
                message = f"rank 0 cannot listen at {placement.rendezvous}: {error}"
                raise FindingError(Code.NETWORK_INCOMPLETE, message) from error
            coordinator = Coordinator(members, placement, run.seed, run.simulated)
            coordinating = self._tasks.start(coordinator.run(join_s))
        assert to
        connection = await participant.connect(to, join_s)
        join = Join(fingerprint, placement.rank, (run.slurm_node or run.host)[:255])
        tester = RailTester(settings, workers, gpus, host.tally, self._emit)
        self._tasks.start(host.watch())
        await participant.take_part(connection, join, tester, self._emit, join_s)
        await host.read()
        if coordinating:
            await coordinating

    async def cut_short(self) -> None:
        """The ranks have nothing to report."""


async def _idle_cards(inventory: Inventory) -> list[Gpu]:
    gpus = [gpu for gpu in inventory.gpus if gpu.index in inventory.monitors]
    await asyncio.gather(
        *(occupancy.require_idle(inventory.monitors[g.index], g, None) for g in gpus)
    )
    return gpus
