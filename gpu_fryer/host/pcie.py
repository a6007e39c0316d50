"""What a PCIe slot allows, from sysfs."""

from contextlib import suppress
from pathlib import Path

from gpu_fryer.records.events import PcieLink

_GENERATIONS = {2.5: 1, 5.0: 2, 8.0: 3, 16.0: 4, 32.0: 5, 64.0: 6}  # by GT/s
_MAX_WIDTH = 32  # an unknown width reads 0 or 255


def within_slot(link: PcieLink, pci_address: str | None, host_root: Path) -> tuple[PcieLink, bool]:
    """NVML's maximum is often the card's own, even in a narrower slot. Also returns whether the
    slot's width is known."""
    # NVML writes the domain with eight digits, and sysfs with four.
    name = (pci_address or "").lower().removeprefix("0000")
    port = (host_root / "sys/bus/pci/devices" / name).resolve().parent
    generation, slot_width = link.generation, 0
    with suppress(OSError, ValueError):
        slot_width = int((port / "max_link_width").read_text())
    with suppress(OSError, ValueError, LookupError):
        speed = float((port / "max_link_speed").read_text().split()[0])
        generation = min(generation, _GENERATIONS[speed])
    known = 0 < slot_width <= _MAX_WIDTH
    return PcieLink(generation, min(link.width, slot_width) if known else link.width), known
