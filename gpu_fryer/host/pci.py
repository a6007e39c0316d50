"""The PCI bus: its GPUs and RDMA cards, and the links and error counts on the way to each."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Literal

from gpu_fryer.host import sysfs
from gpu_fryer.records.base import PcieLink
from gpu_fryer.records.node_events import Chassis, PciDevice, PciFunction, sysfs_address

ADDRESS = re.compile(r"[\da-f]{4,8}:[\da-f]{2}:[\da-f]{2}\.[0-7]")
_NVIDIA, _MELLANOX, _NETWORK = "0x10de", "0x15b3", "0x02"
_GPU_CLASSES: dict[str, Literal["gpu", "display"]] = {"0x0302": "gpu", "0x0300": "display"}
_GENERATIONS = {2.5: 1, 5.0: 2, 8.0: 3, 16.0: 4, 32.0: 5, 64.0: 6}  # by GT/s
_MAX_WIDTH = 32  # an unknown width reads 0 or 255
_BRIDGE_CLASS = "0x0604"
_FIRST_CAPABILITY, _ACS, _ACS_REDIRECTS = 0x100, 0x0D, 0x4 | 0x8  # of requests and completions
_AER_TOTAL = re.compile(r"^TOTAL_ERR_\w+ (\d{1,20})$", re.MULTILINE)


def _generation(path: str) -> int | None:
    with suppress(ValueError, LookupError):
        return _GENERATIONS[float((sysfs.text(path) or "").split()[0])]
    return None


def _width(path: str) -> int | None:
    return width if 0 < (width := sysfs.number(path) or 0) <= _MAX_WIDTH else None


def within_slot(link: PcieLink, pci_address: str | None, root: str) -> tuple[PcieLink, bool]:
    """NVML's maximum is often the card's own, even in a narrower slot. Also returns whether the
    slot's width is known."""
    port = os.path.dirname(
        os.path.realpath(f"{root}/sys/bus/pci/devices/{sysfs_address(pci_address)}")
    )
    generation, width = _generation(f"{port}/max_link_speed"), _width(f"{port}/max_link_width")
    least = (
        min(link.generation, generation or link.generation),
        min(link.width, width or link.width),
    )
    return PcieLink(*least), width is not None


@cache
def _acs_redirects(directory: str) -> bool:
    """It reads only the list of extended capabilities, and only of a bridge."""
    if not (sysfs.text(f"{directory}/class") or "").startswith(_BRIDGE_CLASS):
        return False
    with suppress(OSError), open(f"{directory}/config", "rb", buffering=0) as config:
        offset, seen = _FIRST_CAPABILITY, set()
        while offset and offset not in seen:
            seen.add(offset)
            words = int.from_bytes(os.pread(config.fileno(), 8, offset), "little")
            if words & 0xFFFF == _ACS:
                return bool(words >> 48 & _ACS_REDIRECTS)
            offset = words >> 20 & 0xFFC
    return False


def _function(directory: str) -> PciFunction:
    def link(which: str) -> PcieLink | None:
        width = _width(f"{directory}/{which}_link_width")
        generation = width and _generation(f"{directory}/{which}_link_speed")
        return PcieLink(generation, width) if generation and width else None

    errors = {
        kind: int(total[1])
        for kind in ("correctable", "nonfatal", "fatal")
        if (total := _AER_TOTAL.search(sysfs.text(f"{directory}/aer_dev_{kind}") or ""))
    }
    return PciFunction(
        os.path.basename(directory), link("current"), link("max"), errors, _acs_redirects(directory)
    )


def _slots(root: str) -> dict[str | None, str]:
    """The label on each slot, by the address of its device without a function number."""
    with suppress(OSError):
        names = os.listdir(slots := f"{root}/sys/bus/pci/slots")
        return {sysfs.text(f"{slots}/{name}/address"): name for name in names}
    return {}


def read(root: str) -> Iterator[PciDevice | Chassis]:
    names, slots = sorted(os.listdir(devices := f"{root}/sys/bus/pci/devices")), _slots(root)
    functions: dict[str, PciFunction] = {}
    for address in names:
        directory = f"{devices}/{address}"
        kind: Literal["gpu", "display", "nic"] | None = None
        if os.access(f"{directory}/infiniband", os.F_OK):
            kind = "nic"
        elif (vendor := sysfs.text(f"{directory}/vendor")) == _MELLANOX:
            kind = "nic" if (sysfs.text(f"{directory}/class") or "")[:4] == _NETWORK else None
        elif vendor == _NVIDIA:
            kind = _GPU_CLASSES.get((sysfs.text(f"{directory}/class") or "")[:6])
        if not kind or os.access(f"{directory}/physfn", os.F_OK):
            continue
        path: list[PciFunction] = []
        step = os.path.realpath(directory)
        while ADDRESS.fullmatch(os.path.basename(step)):
            functions[step] = functions.get(step) or _function(step)
            path.insert(0, functions[step])
            step = os.path.dirname(step)
        in_slots = (slots.get(each.address.rpartition(".")[0]) for each in reversed(path))
        yield PciDevice(
            address=address,
            kind=kind,
            device_id=(sysfs.text(f"{directory}/device") or "").removeprefix("0x"),
            driver=sysfs.link_name(f"{directory}/driver"),
            slot=next(filter(None, in_slots), None),
            iommu=sysfs.text(f"{directory}/iommu_group/type"),
            path=path,
        )
    dmi = f"{root}/sys/class/dmi/id"
    yield Chassis(sysfs.text(f"{dmi}/product_name"), sysfs.text(f"{dmi}/chassis_serial"))
