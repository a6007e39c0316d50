"""Finding the node's cards, each through its own poller."""

import asyncio
import os
from contextlib import suppress
from dataclasses import dataclass

from gpu_fryer.errors import BadCommand, FindingError
from gpu_fryer.planning.settings import Settings
from gpu_fryer.processes.children import ChildGone, ForkServerClient, ProcessTable
from gpu_fryer.processes.protocol import Attach, CudaOrder, Driver
from gpu_fryer.records.events import Gpu
from gpu_fryer.sensors.monitor import IDENTITY_WAIT_S, Monitor

_SONAME = "libnvidia-ml.so.1"


@dataclass
class FoundCard:
    gpu: Gpu
    monitor: Monitor
    error: FindingError | None = None


async def discover(processes: ProcessTable, settings: Settings) -> tuple[Driver, list[FoundCard]]:
    """The driver, and the cards that this job may see, in CUDA's order."""
    library = settings.nvml_lib_path or (None if settings.simulate else _SONAME)
    root, short_timeouts = str(settings.host_root), not settings.run.duration_s
    pollers = ForkServerClient(processes, "gpu_fryer.sensors.poller")
    first = Monitor(pollers, Attach(0, library, root), short_timeouts)
    driver = await first.driver()
    count = settings.simulate or driver.card_count
    if count > driver.card_count:
        raise BadCommand(f"--simulate {count} needs more GPUs than the {driver.card_count} listed")

    async def identify(index: int) -> FoundCard | None:
        monitor = Monitor(pollers, Attach(index, library, root), short_timeouts) if index else first
        try:
            if index:
                await monitor.driver()
            monitor.card = await monitor.identify()
        except FindingError as error:
            return FoundCard(Gpu(index=index), monitor, error)
        return FoundCard(monitor.card.gpu, monitor) if monitor.card.gpu else None

    cards = [card for card in await asyncio.gather(*map(identify, range(count))) if card]
    if _cuda_may_reorder(cards):
        await _sort_as_cuda_does(processes, cards)
    return driver, cards


def _cuda_may_reorder(cards: list[FoundCard]) -> bool:
    """NVML goes by PCI address. CUDA does too, except that it puts a faster model first."""
    models = {card.gpu.name for card in cards if not card.error}
    return len(models) > 1 and os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"


async def _sort_as_cuda_does(processes: ProcessTable, cards: list[FoundCard]) -> None:
    child = processes.spawn("gpu_fryer.nvidia.cuda_order")
    # If CUDA will not start, the workers say why. With MIG on, it does not list whole cards.
    with suppress(TimeoutError, ChildGone, FindingError):
        uuids = (await child.expect(CudaOrder, IDENTITY_WAIT_S)).uuids
        if set(uuids) == {card.gpu.uuid for card in cards}:
            cards.sort(key=lambda card: uuids.index(card.gpu.uuid or ""))
    child.kill()
