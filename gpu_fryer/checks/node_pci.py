"""The node check's rules about the PCI bus."""

from collections import defaultdict
from collections.abc import Iterator

from gpu_fryer.checks.error_counts import judge_growth
from gpu_fryer.evidence.run import Evidence
from gpu_fryer.records.base import PcieLink
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import Incident
from gpu_fryer.records.node_events import PciDevice

_NO_DRIVER = (None, "nouveau")


def without_a_driver(evidence: Evidence) -> Iterator[Incident]:
    """A GPU that is hidden from this job, or given to a virtual machine, has a driver."""
    devices = evidence.node.devices.values()
    driven = {device.device_id for device in devices if device.driver not in _NO_DRIVER}
    for device in (each for each in devices if each.driver in _NO_DRIVER):
        has = f"the driver {device.driver}" if device.driver else "no driver"
        what = f"at PCI {device.address} (device {device.device_id}) has {has}"
        if device.kind == "nic":
            code = Code.RAIL_DOWN if device.device_id in driven else Code.UNUSED_CARD
            code = Code.RAIL_NOT_READY if evidence.just_booted and code is Code.RAIL_DOWN else code
            yield Incident(None, code, f"the RDMA card {what}", "node")
        elif evidence.gpus:  # or else the driver is not loaded, which has a finding of its own
            # A server may have an old card for its screen, which this driver does not support.
            spare = device.kind == "display" and device.device_id not in driven
            code = Code.UNUSED_CARD if spare else Code.GPU_WITHOUT_DRIVER
            yield Incident(None, code, f"the GPU {what}", "node")


def left_the_bus(evidence: Evidence) -> Iterator[Incident]:
    """By their number, as addresses can change when the firmware or another card does."""
    node = evidence.node
    before, now = node.known.gpus_on_bus, node.gpus_on_bus
    if node.has_read("PCI bus") and len(now) < len(before):
        gone = ", ".join(
            address + (f" (GPU-{uuid})" if (uuid := node.known.cards.get(address)) else "")
            for address in before
            if address not in now
        )
        what = f"the PCI bus has {len(now)} GPU(s), and had {len(before)}. None is now at {gone}"
        yield Incident(None, Code.GPU_LEFT_THE_BUS, what, "node")


def narrowest(device: PciDevice) -> tuple[str, PcieLink] | None:
    """The address and the link of the narrowest function on its path: of equals, the highest."""
    links = [(function.address, function.link) for function in device.path if function.link]
    return min(links, key=lambda named: named[1].bytes_per_s, default=None)


def _degraded(device: PciDevice) -> tuple[str, PcieLink, PcieLink] | None:
    """The narrowest link that runs below what the whole path allows, and what that is."""
    most = [function.max_link for function in device.path if function.max_link]
    if not most:
        return None
    possible = PcieLink(min(each.generation for each in most), min(each.width for each in most))
    path, least = device.path, possible
    if device.kind != "nic":
        # An idle GPU slows its own link, which the driver check judges under load.
        own = path[-1].link or possible
        least = PcieLink(min(own.generation, possible.generation), min(own.width, possible.width))
        # The GPU can change speed between our reads of the two ends of that link.
        path = path[: -2 if path[-1].link else -1]
    poor = [
        (f.address, f.link)
        for f in path
        if f.link and least.exceeds(f.link.generation, f.link.width)
    ]
    return (*min(poor, key=lambda named: named[1].bytes_per_s), possible) if poor else None


def narrow_links(evidence: Evidence) -> Iterator[Incident]:
    """A virtual machine's bridges are invented, and say nothing."""
    if any(gpu.info.virtualization for gpu in evidence.gpus.values()):
        return
    devices = _judged_devices(evidence)
    found = {device.address: _degraded(device) for device in evidence.node.devices.values()}
    better = {d.device_id for d in evidence.node.devices.values() if not found[d.address]}
    for device, gpu_idx in devices:
        if degraded := found[device.address]:
            address, link, possible = degraded
            whose = "its path" if gpu_idx is not None else f"the path to RDMA card {device.address}"
            where = "its own link" if address == device.address else f"bridge {address}"
            what = f"on {whose}, {where} runs at {link}, and {possible} is possible"
            code = Code.PCIE_DEGRADED if gpu_idx is not None else Code.NIC_LINK_DEGRADED
            yield Incident(
                gpu_idx, code if device.device_id in better else Code.WEAK_LINK, what, "node"
            )


def _judged_devices(evidence: Evidence) -> list[tuple[PciDevice, int | None]]:
    """The run's GPUs with their indices, and the first function of each RDMA card in use."""
    node, cards = evidence.node, dict[str, PciDevice]()
    for port in node.ports.values():
        if port.active and port.pci_address in node.devices:
            cards.setdefault(port.pci_address[:-2], node.devices[port.pci_address])
    gpus = [gpu for gpu in evidence.gpus.values() if gpu.address in node.devices]
    return [
        *((node.devices[g.address], g.index) for g in gpus),
        *((c, None) for c in cards.values()),
    ]


def errors(evidence: Evidence) -> Iterator[Incident]:
    """An error may be counted at either end of a link. A shared bridge's errors are the node's."""
    behind: defaultdict[str, list[tuple[PciDevice, int | None]]] = defaultdict(list)
    for device, gpu_idx in _judged_devices(evidence):
        for function in device.path:
            behind[function.address].append((device, gpu_idx))
    for address, devices in behind.items():
        addresses = list(dict.fromkeys(device.address for device, _ in devices))
        where = (
            address
            if addresses == [address]
            else f"bridge {address}, above {', '.join(addresses)},"
        )
        for kind, growth in evidence.node.grown(address).items():
            what = f"{kind} PCIe error(s) at {where}"
            found = judge_growth(
                growth, what, Code.PCIE_ERRORS, None if kind == "correctable" else 0
            )
            for gpu_idx in [index for _, index in devices] if len(addresses) == 1 else [None]:
                yield Incident(gpu_idx, *found, "node")
