"""How two GPUs reach each other."""

from collections.abc import Sequence
from typing import NamedTuple

from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.records.events import Gpu
from gpu_fryer.records.node_events import PciFunction

# A virtual machine may have been given only two of a board's four GPUs.
_OTHERS_ON_A_SMALL_BOARD = 3


class PeerPath(NamedTuple):
    """Pairs with equal paths should be equally fast."""

    name: str
    nvlink: bool
    known: bool
    models: tuple[str | None, str | None]
    """That of the GPU that makes the copies, and that of its partner."""


def nvlink_between(one: Gpu, other: Gpu, gpus: Sequence[Gpu]) -> tuple[str, bool] | None:
    """The path's name, and whether it is certain."""
    if direct := one.nvlinks_to.get(other.pci_address or ""):
        return f"{direct} NVLink(s)", True
    if "switch" in one.nvlinks_to and "switch" in other.nvlinks_to:
        return "NVSwitch", True
    # A virtual machine is told the host's addresses, or none.
    addresses = {gpu.pci_address for gpu in gpus}
    on_bare_metal = not one.virtualization and "unknown" not in {*one.nvlinks_to, *other.nvlinks_to}
    counts = [sum(gpu.nvlinks_to.values()) for gpu in (one, other)]
    if (
        min(counts)
        and not on_bare_metal
        and addresses.isdisjoint({*one.nvlinks_to, *other.nvlinks_to})
    ):
        return f"NVLink, with {min(counts)} up", False
    return None


def least_nvlinks(one: Gpu, other: Gpu, evidence: Evidence) -> int:
    """How many NVLinks carry the copies of a pair that has some. If the driver does not say where
    they lead, they may be spread over all the other cards."""
    through_switches = min(gpu.nvlinks_to.get("switch", 0) for gpu in (one, other))
    known = one.nvlinks_to.get(other.pci_address or "", through_switches)
    others = max(len(evidence.cards or evidence.gpus) - 1, _OTHERS_ON_A_SMALL_BOARD)
    return known or min(sum(gpu.nvlinks_to.values()) for gpu in (one, other)) // others


def _bridges(one: GpuEvidence, other: GpuEvidence, evidence: Evidence) -> list[list[PciFunction]]:
    devices = (evidence.node.devices.get(gpu.address) for gpu in (one, other))
    return [device.path[:-1] if device else [] for device in devices]


def path_between(one: GpuEvidence, other: GpuEvidence, evidence: Evidence) -> PeerPath:
    models = one.info.name, other.info.name
    if nvlink := nvlink_between(one.info, other.info, [g.info for g in evidence.gpus.values()]):
        return PeerPath(nvlink[0], True, nvlink[1], models)
    mine, theirs = _bridges(one, other, evidence)
    switched = mine and theirs and mine[0].address == theirs[0].address
    links = filter(None, (one.info.max_pcie, other.info.max_pcie))
    link = min(links, key=lambda each: each.bytes_per_s, default="PCIe")
    # Through the CPU, speed also depends on the sockets, and on what other pairs share them.
    name = f"{link}, through {'a switch' if switched else 'the CPU'}"
    return PeerPath(name, False, bool(switched), models)


def likely_cause(one: GpuEvidence, other: GpuEvidence, evidence: Evidence) -> str:
    """For a pair on PCIe. A virtual machine needs both ACS and the IOMMU."""
    if one.info.virtualization or path_between(one, other, evidence).nvlink:
        return ""
    devices = (evidence.node.devices.get(gpu.address) for gpu in (one, other))
    causes = []
    if any(device and (device.iommu or "").startswith("DMA") for device in devices):
        causes.append("the IOMMU translates addresses (boot with iommu=pt)")
    mine, theirs = _bridges(one, other, evidence)
    if mine and theirs and mine[0].address == theirs[0].address:
        below = (f for f in (*mine, *theirs) if (f in mine) != (f in theirs))
        if bridge := next((f.address for f in below if f.acs_redirects), None):
            causes.append(f"ACS is on at bridge {bridge} (turn it off in the BIOS)")
    return f". The likely cause: {', and '.join(causes)}" if causes else ""
