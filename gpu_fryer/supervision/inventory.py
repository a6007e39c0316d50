"""Which GPUs the run covers, which monitor reads each, and what rules any of them out."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field

from gpu_fryer.errors import BadCommand, FindingError
from gpu_fryer.planning import selection
from gpu_fryer.planning.settings import Settings
from gpu_fryer.processes.children import ProcessTable
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import DetectedGpus, Gpu, Incident, Observation
from gpu_fryer.sensors.discovery import FoundCard, discover
from gpu_fryer.sensors.monitor import Monitor


@dataclass
class Inventory:
    gpus: list[Gpu] = field(default_factory=list)
    monitors: dict[int, Monitor] = field(default_factory=dict)
    """By GPU index, for those that can be burned. MIG slices share their card's."""
    incidents: list[Incident] = field(default_factory=list)
    cards: dict[str, str | None] | None = None
    """The PCI address of every card that the driver lists, by UUID, if all are known."""


async def take_inventory(
    settings: Settings, emit: Callable[[Observation], None], processes: ProcessTable
) -> Inventory:
    """Find the GPUs and open the stream with them."""
    driver, cards = await discover(processes, settings)
    inventory = _select(cards, settings)
    header = DetectedGpus(inventory.gpus, settings.run, driver.version)
    listed = {card.gpu.uuid: card.gpu.pci_address for card in cards if card.gpu.uuid}
    if len(listed) == driver.card_count:
        inventory.cards, header.cards, header.card_addresses = listed, [*listed], [*listed.values()]
    emit(header)
    for incident in inventory.incidents:
        emit(incident)
    for card in cards:
        if card.monitor not in inventory.monitors.values():
            card.monitor.close()
    return inventory


def _select(cards: list[FoundCard], settings: Settings) -> Inventory:
    parts = [card.monitor.card.slices or [card.gpu] for card in cards]
    variable = os.environ.get("CUDA_VISIBLE_DEVICES")
    visible = selection.visible(parts, variable)
    if settings.simulate and not settings.nvml_lib_path and not visible.gpus:
        visible = selection.visible(parts, None)  # the variable is about the real GPUs
    card_count = len(set(visible.card_of))
    some_missing = card_count < (settings.expect_gpus or 0)
    inventory = Inventory(selection.select(visible.gpus, settings.gpus, some_missing))

    for gpu in inventory.gpus:
        card = cards[visible.card_of[gpu.index]]
        error = card.error
        if card.monitor.card.slices == []:
            error = FindingError(Code.NO_MIG_INSTANCE, "MIG is on, and it has no instance to burn")
        if error:
            inventory.incidents.append(Incident(gpu.index, error.code, str(error)))
        else:
            inventory.monitors[gpu.index] = card.monitor

    if some_missing:
        message = f"{settings.expect_gpus} GPUs are expected, and {card_count} visible"
        if hidden := len(cards) - card_count:
            message += f" (CUDA_VISIBLE_DEVICES={variable!r} hides {hidden} more)"
        inventory.incidents.append(Incident(None, Code.MISSING_GPUS, message))
    elif cards and not visible.gpus:
        message = f"CUDA_VISIBLE_DEVICES={variable!r} hides all {len(cards)} GPU(s)"
        inventory.incidents.append(Incident(None, Code.NO_GPUS, message))
    elif visible.unknown_entry:
        message = f"CUDA_VISIBLE_DEVICES is ignored from {visible.unknown_entry!r}: no such GPU"
        inventory.incidents.append(Incident(None, Code.UNKNOWN_VISIBLE_DEVICE, message))

    _check_injections(settings, inventory.gpus)
    return inventory


def _check_injections(settings: Settings, gpus: list[Gpu]) -> None:
    for injection in settings.injections:
        if gpus and injection.gpu_idx not in (gpu.index for gpu in gpus):
            raise BadCommand(f"--inject {injection} names a GPU that is not part of this run")
