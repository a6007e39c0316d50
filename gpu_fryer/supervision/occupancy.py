"""Avoiding GPUs that another job, or another run, is using."""

import asyncio
import hashlib
import os
import socket

from gpu_fryer.errors import FindingError
from gpu_fryer.planning.settings import Settings
from gpu_fryer.processes.clock import now
from gpu_fryer.processes.protocol import Reading, Usage
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import Gpu
from gpu_fryer.sensors.monitor import Monitor
from gpu_fryer.supervision.inventory import Inventory
from gpu_fryer.units import GIB, size_text

# In a container NVML may hide other jobs' processes, but not their memory. A desktop holds less.
_JOB_BYTES = GIB
# A worker's CUDA context and kernels: 0.7 GiB on an H100.
_CONTEXT_BYTES = 2 * GIB
# The job before us may still be exiting.
_CLEARING_S = 2.0


def other_users(reading: Reading, gpu: Gpu, own_bytes: int | None) -> str | None:
    """The sign that someone else is on the GPU. `own_bytes` is None if we have no context there.

    PIDs are of no use, as they may be another namespace's. Nor is utilisation, which lags.
    """
    usage = reading.usage.get(gpu.uuid or "", Usage())
    if (others := (usage.processes or 0) - (own_bytes is not None)) > 0:
        return f"{others} other process(es) are using it"
    foreign_bytes = (usage.used_bytes or 0) - (0 if own_bytes is None else own_bytes)
    if foreign_bytes > _JOB_BYTES + (0 if own_bytes is None else _CONTEXT_BYTES):
        return f"another job holds {size_text(foreign_bytes)} of its memory"
    return None


async def require_idle(monitor: Monitor, gpu: Gpu, own_bytes: int | None) -> None:
    deadline = now() + _CLEARING_S
    while sign := other_users(await monitor.fresh_reading(), gpu, own_bytes):
        if now() > deadline:
            raise FindingError(Code.GPU_BUSY, f"it was not tested: {sign}")
        await asyncio.sleep(0.2)


def lock(gpu: Gpu, settings: Settings) -> socket.socket:
    """Hold the GPU against other runs for as long as the socket is open.

    A name in the abstract socket namespace needs no writable directory, is shared by all users, and
    is freed when its holder dies. Runs in different network namespaces meet in require_idle().
    """
    scope = "real"
    if settings.simulate:
        directory = os.path.realpath(settings.state_dir) if settings.state_dir else str(os.getpid())
        node = settings.run.slurm_node or settings.run.host
        scope = hashlib.sha256(os.fsencode(f"{node}:{directory}")).hexdigest()[:16]
    holder = socket.socket(socket.AF_UNIX)
    try:
        holder.bind(f"\0gpu-fryer/{scope}/{gpu.uuid}")
    except OSError as error:
        holder.close()
        raise FindingError(Code.GPU_LOCKED, "another gpu-fryer run is burning it") from error
    return holder


async def require_free_node(inventory: Inventory, settings: Settings) -> None:
    """A burn beside a job takes power, cooling and links from it."""

    async def look_at(gpu: Gpu) -> None:
        try:
            lock(gpu, settings).close()
            await require_idle(inventory.monitors[gpu.index], gpu, None)
        except FindingError as error:
            # Sensors that do not answer are no reason to skip, and will be reported.
            if error.code is not Code.SENSORS_SILENT:
                raise FindingError(
                    Code.NODE_BUSY, "the node was skipped, as a GPU is in use"
                ) from None

    await asyncio.gather(
        *(look_at(gpu) for gpu in inventory.gpus if gpu.index in inventory.monitors)
    )
