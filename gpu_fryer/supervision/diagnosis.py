"""Why a worker died or fell silent, and whether its GPU is the cause."""

import asyncio
from contextlib import suppress

import psutil

from gpu_fryer.nvidia.cuda_errors import classify, is_own_fault
from gpu_fryer.processes.children import Child
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import WorkerState

_CRASH_SIGNALS = {None, "SIGSEGV", "SIGBUS", "SIGABRT", "SIGILL", "SIGFPE", "SIGSYS", "SIGTRAP"}
# Of one core. With this much, any step of a check ends before it counts as a hang.
_STARVED_PERCENT = 20


def classify_exit(
    dead: Child, oom_kill: bool, under_load: bool, in_collective: bool
) -> tuple[WorkerState, Code | None, str]:
    """There is no code if the finding belongs to the collective check as a whole."""
    message = f"its worker {dead.exit_description()}"
    if dead.signal == "SIGKILL":
        message += " (by the OOM killer)" if oom_kill else " (no OOM kill was counted)"
    if dead.signal not in _CRASH_SIGNALS:
        return "killed", Code.WORKER_KILLED, message
    # torch aborts, where it cannot raise, on a CUDA error in a destructor.
    for line in dead.output.splitlines():
        if is_own_fault(line) if in_collective else classify(line, under_load) is Code.CUDA_FAULT:
            return "failed", Code.CUDA_FAULT, f"its worker aborted: {line.strip()[:300]}"
    if in_collective:  # NCCL aborts every rank when one of them, or a link, fails
        return "stopped", None, message
    return "crashed", Code.WORKER_CRASHED, message


def _read_bytes(process: psutil.Process) -> int:
    # Not every kernel accounts for I/O, and psutil then lacks the method.
    return process.io_counters().read_bytes if hasattr(process, "io_counters") else 0


def watch(worker: Child) -> psutil.Process | None:
    """Its share of the CPU is measured from now on."""
    with suppress(psutil.Error):
        (process := psutil.Process(worker.pid)).cpu_percent()
        return process
    return None


async def stall_reason_outside_gpu(watched: psutil.Process | None) -> str | None:
    if not watched:
        return None
    with suppress(psutil.Error):
        if watched.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP):
            return "stopped from outside"
        read_bytes = _read_bytes(watched)
        await asyncio.sleep(0.5)
        # Each precision pages in more of cuBLAS, perhaps from a cold network file system.
        if _read_bytes(watched) > read_bytes:
            return "waiting for the disk"
        # One that spins in the driver is runnable too, but it gets the CPU.
        if watched.status() == psutil.STATUS_RUNNING and watched.cpu_percent() < _STARVED_PERCENT:
            return "starved of CPU"
    return None
