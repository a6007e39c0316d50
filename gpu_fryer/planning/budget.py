"""How much memory a run may take. Pure: figures in, a size or a refusal out."""

from dataclasses import dataclass

from gpu_fryer.errors import FindingError
from gpu_fryer.processes.protocol import DeviceFacts
from gpu_fryer.records.codes import Code
from gpu_fryer.units import GIB, MIB, size_text

# Below this, matmuls are so short that launching them takes longer than computing them.
MIN_DEVICE_BYTES = GIB
# CUDA loads kernels into device memory as they are first used.
DEVICE_RESERVE_BYTES = 512 * MIB
HOST_RESERVE_BYTES = 128 * MIB
# Running out of unified memory freezes or reboots the machine, with no OOM kill.
UNIFIED_RESERVE_BYTES = 2 * GIB
# Measured PSS on an H100: 1229 MiB for one worker and 5591 MiB for eight, once they have run the
# default checks. A prototype of the burn alone took 767 and 2462 MiB.
_SHARED_BYTES = 600 * MIB
_WORKER_BYTES = 640 * MIB
_BURN_ONLY_WORKER_BYTES = 320 * MIB
_SIMULATED_WORKER_BYTES = 64 * MIB


@dataclass(frozen=True)
class Share:
    fraction: float


MemoryRequest = Share | int


@dataclass(frozen=True)
class HostBudget:
    """The host memory that there was before the run took any, and who is to share it."""

    available_bytes: int
    limited_by: str
    workers: int
    simulated: bool = False
    burn_only: bool = False
    extra_bytes: int = 0
    """For each real worker."""

    @property
    def need_bytes(self) -> int:
        real = _BURN_ONLY_WORKER_BYTES if self.burn_only else _WORKER_BYTES + self.extra_bytes
        each = _SIMULATED_WORKER_BYTES if self.simulated else real
        return _SHARED_BYTES + self.workers * each + HOST_RESERVE_BYTES

    @property
    def fits(self) -> bool:
        return self.need_bytes <= self.available_bytes

    def require(self) -> None:
        if not self.fits:
            raise FindingError(
                Code.NOT_ENOUGH_MEMORY,
                f"{size_text(self.need_bytes)} of host memory is needed for {self.workers} "
                f"worker(s), and {size_text(self.available_bytes)} is available "
                f"({self.limited_by})",
            )


def plan(request: MemoryRequest, device: DeviceFacts, host: HostBudget, oom_kills: int = 0) -> int:
    """One worker's device budget, operands and workspace included. Each OOM kill halves it."""
    host.require()
    if device.unified:
        # CUDA's free figure leaves out the page cache there, and cgroups do not see the device.
        pool = host.available_bytes // host.workers
        most = (host.available_bytes - host.need_bytes - UNIFIED_RESERVE_BYTES) // host.workers
        most_by_share = min(most, pool // 2)
        kind = f"unified memory ({host.limited_by})"
    else:
        pool = device.free_bytes
        most = most_by_share = pool - DEVICE_RESERVE_BYTES
        kind = "device memory"

    if isinstance(request, Share):
        budget = min(int(pool * request.fraction), most_by_share)
        need, usable = MIN_DEVICE_BYTES, budget
    else:
        budget = request
        need, usable = max(request, MIN_DEVICE_BYTES), min(request, most)
    if need > usable:
        raise FindingError(
            Code.NOT_ENOUGH_MEMORY,
            f"{size_text(need)} of {kind} is needed, and {size_text(max(usable, 0))} may be used "
            f"of the {size_text(pool)} available",
        )
    return max(budget >> oom_kills, MIN_DEVICE_BYTES)
