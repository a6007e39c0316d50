"""The parent's view of the host's hardware: it starts the reader, and passes its events on."""

import asyncio
from collections.abc import Callable

from gpu_fryer.checks import SPECS
from gpu_fryer.errors import FindingError
from gpu_fryer.evidence.node_tally import NodeTally
from gpu_fryer.planning.settings import Settings
from gpu_fryer.processes.children import ChildGone, ProcessTable
from gpu_fryer.processes.protocol import ReadHost
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import Incident, Observation
from gpu_fryer.records.node_events import HostEvent

_PERIOD_S = 5.0
# Monitoring systems give `status` about 5 s.
_STATUS_TIMEOUT_S, _BURN_TIMEOUT_S = 3.0, 5.0
# For the reader itself to start and to answer, also on a host that is short of CPU.
_SPARE_S = 10.0


class HostMonitor:
    def __init__(
        self, settings: Settings, emit: Callable[[Observation], None], processes: ProcessTable
    ) -> None:
        """The first reading starts at once, while the driver is still being asked for its GPUs."""
        self._emit, self._run, self._lock = emit, settings.run, asyncio.Lock()
        self._checks = [check for check in settings.run.checks if SPECS[check].reads_host]
        loads = bool(self._run.duration_s or self._run.network)
        timeout_s = _BURN_TIMEOUT_S if loads else _STATUS_TIMEOUT_S
        self._order = ReadHost(str(settings.hardware_root), loads, timeout_s)
        self._reader = None
        if self._checks and settings.hardware_root:
            self._reader = processes.spawn("gpu_fryer.sensors.host_reader")
            self._reader.send(self._order)
        self._asked = True
        self.tally = NodeTally()

    async def watch(self) -> None:
        while self._reader:
            await asyncio.sleep(_PERIOD_S)
            await self.read()

    async def read(self) -> None:
        async with self._lock:
            if not (reader := self._reader):
                return
            if not self._asked:
                reader.send(self._order)
            self._asked = False
            try:
                timeout_s = self._order.timeout_s + _SPARE_S
                while isinstance(event := await reader.receive(timeout_s), HostEvent):
                    self.tally.add(event, 0)
                    self._emit(event)
                return
            except TimeoutError:
                what = "gives no answer"
            except ChildGone:
                what = (await reader.wait_exit()).exit_description()
            except FindingError as error:
                what = f"failed: {error}"
            self._reader = None
            message = f"the process that reads the host's hardware {what}"
            self._emit(Incident(None, Code.HOST_UNREADABLE, message, self._checks[0]))
