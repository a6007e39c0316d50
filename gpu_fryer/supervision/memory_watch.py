"""The watch on host memory during the run."""

import os
import threading
import time
from contextlib import suppress

import psutil

from gpu_fryer.errors import FindingError
from gpu_fryer.host.memory import Headroom, Host
from gpu_fryer.planning.budget import HOST_RESERVE_BYTES, UNIFIED_RESERVE_BYTES
from gpu_fryer.planning.settings import Settings
from gpu_fryer.processes.children import ProcessTable
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import HostSample
from gpu_fryer.units import size_text

_PSS_EVERY_S = 5.0


class MemoryWatch:
    def __init__(self, settings: Settings, processes: ProcessTable) -> None:
        self._host = Host(settings.host_root)
        self.oom_kills = self._host.oom_kills
        self._limit_bytes, self._processes = settings.host_memory_bytes, processes
        self._own_bytes: int | None = None

    def headroom(self) -> Headroom:
        room = self._host.headroom()
        if self._limit_bytes is None:
            return room
        left = max(self._limit_bytes - (self._own_bytes or 0), 0)
        return min(room, Headroom(left, "--host-memory"))

    def start_pss_sampling(self) -> None:
        # Reading a process's PSS waits for a lock that it may hold while stuck in the driver.
        threading.Thread(target=self._sample_pss, daemon=True).start()

    def _sample_pss(self) -> None:
        while True:
            total = 0
            for pid in [os.getpid(), *self._processes.living]:
                with suppress(psutil.Error):
                    total += psutil.Process(pid).memory_full_info().pss
            self._own_bytes = total
            time.sleep(_PSS_EVERY_S)

    def sample(self) -> HostSample:
        load_average = round(os.getloadavg()[0], 2)
        return HostSample(self.headroom().available_bytes, self._own_bytes, load_average)

    def require_reserve(self, unified: bool) -> None:
        # Half, because a plan that takes all it may leaves the whole reserve and no more.
        reserve = UNIFIED_RESERVE_BYTES // 2 if unified else HOST_RESERVE_BYTES
        if (room := self.headroom()).available_bytes < reserve:
            raise FindingError(
                Code.HOST_MEMORY_LOW,
                f"the burn was stopped with {size_text(room.available_bytes)} of host memory "
                f"left ({room.limited_by}); the reserve is {size_text(reserve)}",
            )
