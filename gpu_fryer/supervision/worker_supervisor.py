"""One GPU's worker over the whole run: starting it, listening to it, and replacing it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

import psutil

from gpu_fryer.checks import BACKGROUND_CHECK, SPECS
from gpu_fryer.errors import FindingError
from gpu_fryer.planning import budget, precisions
from gpu_fryer.planning.settings import Settings
from gpu_fryer.processes.children import Child, ChildGone, ForkServerClient
from gpu_fryer.processes.clock import now
from gpu_fryer.processes.protocol import DeviceFacts, Finished, Open, Prepare, Ready, Stop
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import (
    Check,
    Gpu,
    Incident,
    Observation,
    Sample,
    Setup,
    Worker,
    WorkerState,
)
from gpu_fryer.sensors.monitor import Monitor
from gpu_fryer.sensors.simulated import model_of
from gpu_fryer.supervision import diagnosis, occupancy
from gpu_fryer.supervision.memory_watch import MemoryWatch
from gpu_fryer.supervision.worker_session import WorkerSession
from gpu_fryer.units import size_text

# A working GPU reports many times a second.
HANG_S = 10.0
# So that the share of the CPU that is measured is nearly that of the silence alone.
_WATCH_AGAIN_S = 1.0
# torch can take minutes to import from a cold network file system.
_IMPORT_WAIT_S = 180.0
_CUDA_WAIT_S = 60.0
_MAX_RESTARTS = 3


class _WorkerSilent(Exception):
    def __init__(self, reason: str | None) -> None:
        self.reason = reason


@dataclass(frozen=True)
class RunContext:
    """What all the workers of a run share."""

    settings: Settings
    emit: Callable[[Observation], None]
    workers: ForkServerClient
    host: MemoryWatch
    host_budget: budget.HostBudget


class WorkerSupervisor:
    def __init__(self, gpu: Gpu, monitor: Monitor, context: RunContext) -> None:
        self.gpu, self.monitor, self._context = gpu, monitor, context
        self.started_or_failed = asyncio.Event()
        """Set once the first worker is ready, or there will be none."""
        self.setup: Setup | None = None
        self.unified = False
        self.stopping = False
        self._worker: Child | None = None
        self._watched: psutil.Process | None = None
        self.session = WorkerSession(context.emit)
        self._oom_kills = 0
        self._restarting = False
        self.collective_error: str | None = None
        """Why its last worker left a collective check."""

    async def run(self) -> None:
        try:
            with occupancy.lock(self.gpu, self._context.settings):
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
                raise FindingError(Code.RESTARTS_USED_UP, message)
        except FindingError as error:
            self._report(error.code, str(error))
        finally:
            self.started_or_failed.set()
            self.session.disconnect(permanently=True)

    @property
    def ready(self) -> bool:
        return self.session.ready

    async def restart_if_in(self, check: Check) -> None:
        """Replace a worker that is stuck because of another rank."""
        if self._worker and self.session.current_check == check:
            self._restarting = True
            await self._worker.end()

    async def stall_reason(self) -> str | None:
        return await diagnosis.stall_reason_outside_gpu(self._watched)

    def stop(self) -> None:
        self.stopping = True
        self.session.send(Stop())

    def add_work_to(self, sample: Sample) -> None:
        self.session.add_work_to(sample)
        if self.ready or sample.work:
            sample.shared = bool(
                occupancy.other_users(self.monitor.latest, self.gpu, self._own_bytes)
            )

    @property
    def _own_bytes(self) -> int | None:
        on_the_gpu = not self._context.settings.simulate
        return self.setup.memory_bytes if self.setup and on_the_gpu else None

    async def _require_idle(self) -> None:
        if not self._context.settings.allow_busy:
            await occupancy.require_idle(self.monitor, self.gpu, self._own_bytes)

    def _report(self, code: Code, message: str) -> None:
        burning = self.ready and self._context.settings.run.burn_s
        check = self.session.current_check or (BACKGROUND_CHECK if burning else None)
        self._context.emit(Incident(self.gpu.index, code, message, check))

    async def _attempt(self) -> WorkerState:
        """Run one worker process until it ends."""
        context = self._context
        oom_kills_before = context.host.oom_kills()
        self._worker = worker = context.workers.fork()
        state: WorkerState = "failed"
        oom_kill = False
        try:
            await self._start(worker)
            await self._listen(worker)
            state = "finished"
        except ChildGone:
            dead = await worker.wait_exit()
            oom_kill = dead.signal == "SIGKILL" and context.host.oom_kills() > oom_kills_before
            self._oom_kills += oom_kill
            # That SIGTERM is the one that stopped the run.
            if self._restarting or (self.stopping and dead.signal == "SIGTERM"):
                state = "stopped"
            else:
                collective = bool(self.session.collective)
                state, code, text = diagnosis.classify_exit(dead, oom_kill, self.ready, collective)
                if code:
                    self._report(code, text)
                else:
                    self.collective_error = text
        except _WorkerSilent as silent:
            if silent.reason:
                state = "killed"
                self._report(Code.WORKER_KILLED, f"its worker was {silent.reason}, so it was ended")
                await worker.end()
            else:
                state = "hung"
                self._report(Code.HANG, f"its worker reported no work for {HANG_S:.0f} s")
        except FindingError as error:
            if (spec := self.session.collective) and error.code is spec.incomplete:
                state, self.collective_error = "stopped", str(error)
                await worker.end()
            else:
                self._report(error.code, str(error))
        except asyncio.CancelledError:
            state = "stopped"
            raise
        finally:
            self._restarting = False
            self.session.disconnect()
            if worker.pid:
                context.emit(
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
        context, settings = self._context, self._context.settings
        stage, limit_s = "importing torch", _IMPORT_WAIT_S
        try:
            pid = await context.workers.wait_started(worker, limit_s)
            context.emit(Worker(self.gpu.index, pid, "started"))
            model = model_of(self.gpu, self.monitor.card.capability) if settings.simulate else None
            stage, limit_s = "starting CUDA", _CUDA_WAIT_S
            worker.send(Open(self.gpu, model, self.monitor.card.local_cpus))
            device = await worker.expect(DeviceFacts, limit_s)
            self.unified = device.unified
            names = precisions.resolve(settings.precisions, device.capability)
            planned = budget.plan(settings.memory, device, context.host_budget, self._oom_kills)
            stage = "running its first matmuls"
            own_kernels = any(SPECS[check].own_kernels for check in settings.run.checks)
            worker.send(Prepare(planned, names, settings.run.seed, own_kernels))
            while not isinstance(message := await worker.receive(limit_s), Ready):
                self.session.handle(message)
        except TimeoutError:
            text = f"its worker was still {stage} after {limit_s:.0f} s"
            raise FindingError(
                Code.CUDA_UNAVAILABLE if worker.pid else Code.SLOW_START, text
            ) from None
        except asyncio.CancelledError:
            if self.session.burn_order and not self.setup:
                self._report(Code.SLOW_START, f"its worker was still {stage} at the end")
            raise

        self.setup = setup = message.setup
        if setup.memory_bytes < planned:
            got, share = size_text(setup.memory_bytes), setup.memory_bytes / planned
            self._report(Code.MEMORY_REDUCED, f"only {got}, {share:.0%} of the budget, was free")
        # A job may have arrived, or a run in another container started, while we were preparing.
        if not self.started_or_failed.is_set():
            try:
                await self._require_idle()
            except FindingError as error:
                # NVML is at its slowest just now. The rules judge any silence that lasts.
                if error.code is Code.GPU_BUSY:
                    raise
        context.emit(Worker(self.gpu.index, pid, "ready", setup))
        self.collective_error = None
        self.session.connect(worker)
        self.started_or_failed.set()

    async def _listen(self, worker: Child) -> None:
        watched_at = -HANG_S
        while True:
            if now() > watched_at + _WATCH_AGAIN_S:
                self._watched, watched_at = diagnosis.watch(worker), now()
            try:
                message = await worker.receive(HANG_S)
            except TimeoutError:
                if spec := self.session.collective:  # it may be waiting for another rank
                    if self.session.check_pending:
                        continue
                    raise FindingError(
                        spec.incomplete, "it was still waiting for another GPU"
                    ) from None
                reason = await self.stall_reason()
                if worker.has_message():
                    continue
                raise _WorkerSilent(reason) from None
            if isinstance(message, Finished):
                return
            self.session.handle(message)
