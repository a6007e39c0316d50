"""All the workers of a run: getting them ready, sampling them, and stopping them."""

import asyncio

from gpu_fryer.records.events import FeatureDetection, GpuMemory, Progress, Sample
from gpu_fryer.supervision.inventory import Inventory
from gpu_fryer.supervision.monitors import Monitors
from gpu_fryer.supervision.run_body import RunTasks
from gpu_fryer.supervision.worker_supervisor import RunContext, WorkerSupervisor
from gpu_fryer.units import MIB

# How long ready GPUs wait for the rest. One that is later still joins the load when it can.
_STRAGGLER_WAIT_S = 20.0


class WorkerPool:
    def __init__(
        self, inventory: Inventory, monitors: Monitors, context: RunContext, tasks: RunTasks
    ) -> None:
        self._emit, self._host = context.emit, context.host
        self.monitors = monitors
        self._burns = bool(context.settings.run.burn_s)
        self.second = 0
        self.workers = [
            WorkerSupervisor(gpu, inventory.monitors[gpu.index], context)
            for gpu in inventory.gpus
            if gpu.index in inventory.monitors
        ]
        self._tasks = {each: tasks.start(each.run(), survives_cancel=True) for each in self.workers}

    @property
    def all_gone(self) -> bool:
        return all(task.done() for task in self._tasks.values())

    async def get_ready(self) -> bool:
        """Wait until the load can start. Returns False if no GPU will take it."""
        waits = {asyncio.create_task(worker.started_or_failed.wait()) for worker in self.workers}
        while waits and not any(worker.ready for worker in self.workers):
            _, waits = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        if waits:
            await asyncio.wait(waits, timeout=_STRAGGLER_WAIT_S)
        setups = {worker.gpu.index: worker.setup for worker in self.workers if worker.setup}
        if self.all_gone:
            return False

        used = {load.precision for setup in setups.values() for load in setup.loads}
        used = used if self._burns else set()
        self._emit(
            FeatureDetection(
                bf16="bf16" in used,
                fp8="fp8" in used,
                fp32=bool(used & {"tf32", "fp32"}),
                fp16="fp16" in used,
                gpu_memory_used=[GpuMemory(i, s.memory_bytes // MIB) for i, s in setups.items()],
            )
        )
        self._host.start_pss_sampling()
        for monitor in self.monitors.monitors:
            monitor.loaded = True
        self.monitors.take_samples()  # what they read before the load is dropped
        return True

    def tick(self, samples: dict[int, Sample]) -> None:
        """Emit one second's line."""
        for worker in self.workers:
            worker.add_work_to(samples[worker.gpu.index])
        host = self._host.sample()
        self.second += 1
        self._emit(Progress(self.second, list(samples.values()), host))

    def require_host_reserve(self) -> None:
        self._host.require_reserve(any(worker.unified for worker in self.workers))

    async def finish(self) -> None:
        """End the load. A GPU whose sensors have just died must not pass on earlier readings."""
        burned = {worker.monitor for worker in self.workers if worker.setup}
        await asyncio.gather(self.stop(None), self.monitors.read_now(burned))

    async def stop(self, timeout_s: float | None) -> None:
        """With no timeout this still ends, because every wait for a worker has a limit."""
        for worker, task in self._tasks.items():
            worker.stop()
            if not worker.ready:
                task.cancel()
        for late in (await asyncio.wait(self._tasks.values(), timeout=timeout_s))[1]:
            late.cancel()
        await asyncio.wait(self._tasks.values())
