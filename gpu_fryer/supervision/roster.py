"""Which GPUs the run covers, which monitor reads each, and what rules any of them out."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field

from gpu_fryer import selection
from gpu_fryer.codes import Code
from gpu_fryer.errors import BadCommand, Obstacle
from gpu_fryer.events import DetectedGpus, Gpu, Incident, Observation
from gpu_fryer.processes.children import Family
from gpu_fryer.sensors.discovery import FoundCard, discover
from gpu_fryer.sensors.monitor import Monitor
from gpu_fryer.settings import Settings


@dataclass
class Roster:
    gpus: list[Gpu] = field(default_factory=list)
    monitors: dict[int, Monitor] = field(default_factory=dict)
    """By GPU index, for those that can be burnt. MIG slices share their card's."""
    incidents: list[Incident] = field(default_factory=list)
    cards: dict[str, str | None] | None = None
    """The PCI address of every card that the driver lists, by UUID, if all are known."""


async def call_roll(
    settings: Settings, emit: Callable[[Observation], None], family: Family
) -> Roster:
    """Find the GPUs and open the stream with them."""
    driver, cards = await discover(family, settings)
    roster = _draw_up(cards, settings)
    header = DetectedGpus(roster.gpus, settings.run, driver.version)
    listed = {card.gpu.uuid: card.gpu.pci_address for card in cards if card.gpu.uuid}
    if len(listed) == driver.card_count:
        roster.cards, header.cards, header.card_addresses = listed, [*listed], [*listed.values()]
    emit(header)
    for incident in roster.incidents:
        emit(incident)
    for card in cards:
        if card.monitor not in roster.monitors.values():
            card.monitor.close()
    return roster


def _draw_up(cards: list[FoundCard], settings: Settings) -> Roster:
    parts = [card.monitor.card.slices or [card.gpu] for card in cards]
    variable = os.environ.get("CUDA_VISIBLE_DEVICES")
    visible = selection.visible(parts, variable)
    if settings.simulate and not settings.nvml_lib_path and not visible.gpus:
        visible = selection.visible(parts, None)  # the variable is about the real GPUs
    card_count = len(set(visible.card_of))
    some_missing = card_count < (settings.expect_gpus or 0)
    roster = Roster(selection.select(visible.gpus, settings.gpus, some_missing))

    for gpu in roster.gpus:
        card = cards[visible.card_of[gpu.index]]
        obstacle = card.obstacle
        if card.monitor.card.slices == []:
            obstacle = Obstacle(Code.NO_MIG_INSTANCE, "MIG is on, and it has no instance to burn")
        if obstacle:
            roster.incidents.append(Incident(gpu.index, obstacle.code, str(obstacle)))
        else:
            roster.monitors[gpu.index] = card.monitor

    if some_missing:
        message = f"{settings.expect_gpus} GPUs are expected, and {card_count} visible"
        if hidden := len(cards) - card_count:
            message += f" (CUDA_VISIBLE_DEVICES={variable!r} hides {hidden} more)"
        roster.incidents.append(Incident(None, Code.MISSING_GPUS, message))
    elif cards and not visible.gpus:
        message = f"CUDA_VISIBLE_DEVICES={variable!r} hides all {len(cards)} GPU(s)"
        roster.incidents.append(Incident(None, Code.NO_GPUS, message))
    elif visible.unknown_entry:
        message = f"CUDA_VISIBLE_DEVICES is ignored from {visible.unknown_entry!r}: no such GPU"
        roster.incidents.append(Incident(None, Code.UNKNOWN_VISIBLE_DEVICE, message))

    _check_injections(settings, roster.gpus)
    return roster


def _check_injections(settings: Settings, gpus: list[Gpu]) -> None:
    for injection in settings.injections:
        if gpus and injection.gpu_idx not in (gpu.index for gpu in gpus):
            raise BadCommand(f"--inject {injection} names a GPU that is not part of this run")
