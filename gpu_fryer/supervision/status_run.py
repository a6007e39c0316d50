"""`gpu-fryer status`: what the driver and the stored state say, with no load and no worker."""

import asyncio

from gpu_fryer.records.events import Progress
from gpu_fryer.sensors.host_monitor import HostMonitor
from gpu_fryer.supervision.inventory import take_inventory
from gpu_fryer.supervision.monitors import Monitors
from gpu_fryer.supervision.run_body import RunBody
from gpu_fryer.supervision.stored_state import emit_stored_state


class StatusRun(RunBody):
    async def run(self) -> None:
        host = HostMonitor(self._settings, self._emit, self._processes)
        inventory = await take_inventory(self._settings, self._emit, self._processes)
        samples, *_ = await asyncio.gather(
            Monitors(inventory, self._emit, self._tasks).sample_idle(),
            host.read(),
            emit_stored_state(self._settings, inventory, self._emit),
        )
        self._emit(Progress(1, samples))

    async def cut_short(self) -> None:
        """There is no worker to wait for."""
