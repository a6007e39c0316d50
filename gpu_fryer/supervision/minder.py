"""Seeing one GPU through the run: starting its worker, listening to it, and replacing it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from gpu_fryer import budget, precisions
from gpu_fryer.codes import Code
from gpu_fryer.errors import Obstacle
from gpu_fryer.events import (
    Check,
    Gpu,
    Incident,
    Observation,
    Sample,
    Setup,
    Worker,
    WorkerState,
)
from gpu_fryer.messages import (
    DeviceFacts,
    Finished,
    Open,
    Prepare,
    Ready,
    Stop,
)
from gpu_fryer.processes.children import Child, ChildGone
from gpu_fryer.processes.forker import Forker
from gpu_fryer.sensors.monitor import Monitor
from gpu_fryer.settings import Settings
from gpu_fryer.simulation import model_of
from gpu_fryer.supervision import diagnosis, occupancy
from gpu_fryer.supervision.host_watch import HostWatch
from gpu_fryer.supervision.liaison import Liaison
from gpu_fryer.units import size_text

# A working GPU reports many times a second.
HANG_S = 10.0
# torch can take minutes to import from a cold network file system.
_IMPORT_WAIT_S = 180.0
_CUDA_WAIT_S = 60.0
_MAX_RESTARTS = 3


class _Silent(Exception):
    def __init__(self, excuse: str | None) -> None:
        self.excuse = excuse


@dataclass(frozen=True)
class Services:
    """What all the minders of a run share."""

    settings: Settings
    emit: Callable[[Observation], None]
    workers: Forker
    host: HostWatch
    host_budget: budget.HostBudget


class Minder:
    def __init__(self, gpu: Gpu, monitor: Monitor, services: Services) -> None:
        self.gpu, self.monitor, self._services = gpu, monitor, services
        self.settled = asyncio.Event()
        """Set once the first worker is ready, or there will be none."""
        self.setup: Setup | None = None
        self.unified = False
        self.stopping = False
        self._worker: Child | None = None
        self.liaison = Liaison(services.emit)
        self._oom_kills = 0
        self._dismissed = False
        self.complaint: str | None = None
        """Why its last worker gave up on the fabric check."""

    async def run(self) -> None:
        try:
            with occupancy.lock(self.gpu, self._services.settings):
                await self._require_idle()
                losses = 0
                while losses <= _MAX_RESTARTS:
                    if self.monitor.failed:
                        return
                    state = await self._attempt()
                    if state not in ("killed", "crashed", "stopped") or self.stopping:
                        return
                    losses += state != "stopped"
                message = f"its worker was lost {1 + _MAX_RESTARTS} times"
                raise Obstacle(Code.RESTARTS_USED_UP, message)
        except Obstacle as obstacle:
            self._report(obstacle.code, str(obstacle))
        finally:
            self.settled.set()
            self.liaison.disconnect(for_good=True)

    @property
    def ready(self) -> bool:
        return self.liaison.ready

    def dismiss_if_on(self, check: Check) -> None:
        """Replace a worker that is stuck through no fault of its own."""
        if self._worker and self.liaison.on == check:
            self._dismissed = True
            self._worker.kill()

    def stop(self) -> None:
        self.stopping = True
        self.liaison.send(Stop())

    def add_work_to(self, sample: Sample) -> None:
        self.liaison.add_work_to(sample)
        if self.ready or sample.work:
            sample.shared = bool(occupancy.company(self.monitor.latest, self.gpu, self._own_bytes))

    @property
    def _own_bytes(self) -> int | None:
        on_the_gpu = not self._services.settings.simulate
        return self.setup.memory_bytes if self.setup and on_the_gpu else None

    async def _require_idle(self) -> None:
        if not self._services.settings.allow_busy:
            await occupancy.require_idle(self.monitor, self.gpu, self._own_bytes)

    def _report(self, code: Code, message: str) -> None:
        check = self.liaison.on or (
            "burn" if self.ready and self._services.settings.run.burn_s else None
        )
        self._services.emit(Incident(self.gpu.index, code, message, check))

    async def _attempt(self) -> WorkerState:
        """One worker's life."""
        services = self._services
        oom_kills_before = services.host.oom_kills()
        self._worker = worker = services.workers.fork()
        state: WorkerState = "failed"
        oom_kill = False
        try:
            await self._start(worker)
            await self._listen(worker)
            state = "finished"
        except ChildGone:
            dead = await worker.departed()
            oom_kill = dead.signal == "SIGKILL" and services.host.oom_kills() > oom_kills_before
            self._oom_kills += oom_kill
            # That SIGTERM is the one that stopped the run.
            if self._dismissed or (self.stopping and dead.signal == "SIGTERM"):
                state = "stopped"
            else:
                in_collective = self.liaison.on == "fabric"
                state, code, message = diagnosis.of_death(dead, oom_kill, self.ready, in_collective)
                if code is Code.FABRIC_INCOMPLETE:
                    self.complaint = message
                else:
                    self._report(code, message)
        except _Silent as silent:
            if silent.excuse:
                state = "killed"
                self._report(Code.WORKER_KILLED, f"its worker was {silent.excuse}, so it was ended")
                await worker.end()
            else:
                state = "hung"
                self._report(Code.HANG, f"its worker reported no work for {HANG_S:.0f} s")
        except Obstacle as obstacle:
            if obstacle.code is Code.FABRIC_INCOMPLETE:
                state, self.complaint = "stopped", str(obstacle)
                await worker.end()
            else:
                self._report(obstacle.code, str(obstacle))
        except asyncio.CancelledError:
            state = "stopped"
            raise
        finally:
            self._dismissed = False
            self.liaison.disconnect()
            if worker.pid:
                services.emit(
                    Worker(
                        self.gpu.index,
                        worker.pid,
                        state,
                        signal=worker.signal,
                        exit_code=worker.exit_code,
                        oom_kill=oom_kill,
                    )
                )
            worker.kill()
        return state

    async def _start(self, worker: Child) -> None:
        services, settings = self._services, self._services.settings
        stage, limit_s = "importing torch", _IMPORT_WAIT_S
        try:
            pid = await services.workers.greet(worker, limit_s)
            services.emit(Worker(self.gpu.index, pid, "started"))
            model = model_of(self.gpu, self.monitor.card.capability) if settings.simulate else None
            stage, limit_s = "starting CUDA", _CUDA_WAIT_S
            worker.send(Open(self.gpu, model, self.monitor.card.local_cpus))
            device = await worker.expect(DeviceFacts, limit_s)
            self.unified = device.unified
            names = precisions.resolve(settings.precisions, device.capability)
            planned = budget.plan(settings.memory, device, services.host_budget, self._oom_kills)
            stage = "at its first products"
            worker.send(Prepare(planned, names, settings.run.seed))
            while not isinstance(message := await worker.receive(limit_s), Ready):
                self.liaison.hear(message)
        except TimeoutError:
            text = f"its worker was still {stage} after {limit_s:.0f} s"
            raise Obstacle(Code.CUDA_UNAVAILABLE, text) from None
        except asyncio.CancelledError:
            if self.liaison.turn and not self.setup:
                self._report(Code.CUDA_UNAVAILABLE, f"its worker was still {stage} at the end")
            raise

        self.setup = setup = message.setup
        if setup.memory_bytes < planned:
            got, share = size_text(setup.memory_bytes), setup.memory_bytes / planned
            self._report(Code.MEMORY_REDUCED, f"only {got}, {share:.0%} of the budget, was free")
        # A job may have arrived, or a run in another container started, while we were preparing.
        if not self.settled.is_set():
            try:
                await self._require_idle()
            except Obstacle as obstacle:
                # NVML is at its slowest just now. The verdict weighs any silence that lasts.
                if obstacle.code is Code.GPU_BUSY:
                    raise
        services.emit(Worker(self.gpu.index, pid, "ready", setup))
        self.complaint = None
        self.liaison.connect(worker)
        self.settled.set()

    async def _listen(self, worker: Child) -> None:
        while True:
            try:
                message = await worker.receive(HANG_S)
            except TimeoutError:
                if self.liaison.on == "fabric":  # it may be waiting for another rank
                    if self.liaison.awaited:
                        continue
                    raise Obstacle(Code.FABRIC_INCOMPLETE, "it was left waiting") from None
                excuse = await diagnosis.excuse_for_silence(worker)
                if worker.has_spoken():
                    continue
                raise _Silent(excuse) from None
            if isinstance(message, Finished):
                return
            self.liaison.hear(message)
