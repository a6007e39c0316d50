"""The node check's rules about RDMA ports. A card is compared with the others like it."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from gpu_fryer.checks.error_counts import judge_growth
from gpu_fryer.evidence.run import Evidence
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import Incident
from gpu_fryer.records.node_events import RdmaPort

# How many of each a port may count within a minute. Any other counter only warns.
_LIMITS = {
    "local_link_integrity_errors": 0,
    "excessive_buffer_overrun_errors": 0,
    "symbol_error": None,
}


class _Card(NamedTuple):
    ports: list[RdmaPort]
    active: int
    gbps: float

    def __str__(self) -> str:
        """As in "mlx5_4 (PCI 0000:4d:00.0)"."""
        devices = ", ".join(dict.fromkeys(port.device for port in self.ports))
        return devices + (f" (PCI {address})" if (address := self.ports[0].pci_address) else "")


def judged_ports(evidence: Evidence) -> list[RdmaPort]:
    return [port for port in evidence.node.ports.values() if port.role == "card" and port.state]


def _alike(evidence: Evidence) -> Iterator[list[_Card]]:
    """A dual-port card has two PCI functions, and often only one cable. A card that shares no PCIe
    switch with a GPU may be for storage."""
    devices = evidence.node.devices
    roots = {address: device.path[0].address for address, device in devices.items() if device.path}
    of_gpus = {roots.get(address) for address in evidence.node.gpus_on_bus} - {None}
    ports_of: defaultdict[str, list[RdmaPort]] = defaultdict(list)
    for port in judged_ports(evidence):
        if port.active or port.name not in evidence.node.known.unused_ports:
            ports_of[port.card].append(port)
    groups: defaultdict[Hashable, list[_Card]] = defaultdict(list)
    for ports in ports_of.values():
        first, active = ports[0], [port for port in ports if port.active]
        card = _Card(ports, len(active), max((port.gbps or 0 for port in active), default=0))
        beside_a_gpu = roots.get(first.pci_address or "") in of_gpus
        groups[first.model, first.link_layer, len(ports), beside_a_gpu].append(card)
    yield from groups.values()


def _by_comparison(evidence: Evidence) -> bool:
    """A site's description says which rails there should be, and then that alone is the measure."""
    run, part = evidence.run, evidence.node.parts.get("RDMA ports")
    read = part and part.outcome in ("read", "absent")
    return bool(read and not (run and run.expect and run.expect.rails))


def _incident(code: Code, what: str, evidence: Evidence) -> Incident:
    if evidence.just_booted and code in (Code.RAIL_DOWN, Code.RAIL_NOT_ACTIVE):
        code, what = Code.RAIL_NOT_READY, f"{what} (the node has only just booted)"
    return Incident(None, code, what, "node")


def links(evidence: Evidence) -> Iterator[Incident]:
    for cards in _alike(evidence) if _by_comparison(evidence) else ():
        for card in cards:
            if found := _judge(card, cards, evidence.node.known.active_ports):
                yield _incident(found[0], f"RDMA card {card} {found[1]}", evidence)


def _judge(card: _Card, alike: list[_Card], before: dict[str, float]) -> tuple[Code, str] | None:
    others, inactive = len(alike) - 1, [port for port in card.ports if not port.active]
    more_ports = sum(other.active > card.active for other in alike)
    lost = [port for port in inactive if port.name in before]
    lacking = lost or (inactive if not card.active or 2 * more_ports > others else [])
    if waiting := [port for port in lacking if port.waits_for_the_subnet_manager]:
        return Code.RAIL_NOT_ACTIVE, f"has a link, but {waiting[0].name} is {waiting[0].state}"
    for port in lacking[:1]:
        what = f"has no link on {port.name} ({port.state}, {port.physical_state})"
        if not card.active and 2 * more_ports > others:
            return Code.RAIL_DOWN, f"{what}, while {more_ports} card(s) like it are up"
        if lost:
            return Code.RAIL_DOWN, f"{what}, and it was up in an earlier run"
        # Most servers have an Ethernet port that could do RDMA and that nobody uses.
        if port.link_layer == "InfiniBand" or others:
            return Code.UNUSED_CARD, f"{what}, perhaps by design"
    faster = [other.gbps for other in alike if other.gbps > card.gbps]
    if card.gbps and 2 * len(faster) > sum(bool(other.gbps) for other in alike) - 1:
        against = f"{len(faster)} of {others} cards like it run at {min(faster):g} or more"
        return Code.RAIL_SLOW, f"runs at {card.gbps:g} Gb/s, and {against}"
    for port in card.ports:
        if port.active and port.gbps and port.gbps < before.get(port.name, 0):
            return Code.RAIL_SLOW, f"runs at {port.gbps:g} Gb/s, and ran at {before[port.name]:g}"
    return None


def missing(evidence: Evidence) -> Iterator[Incident]:
    """By their number, as ports can be renamed."""
    node, ports = evidence.node, judged_ports(evidence)
    before = node.known.active_ports
    gone = [name for name in before if name not in node.ports]
    if _by_comparison(evidence) and gone and sum(p.active for p in ports) < len(before):
        # A container can have a network namespace with none of the host's RDMA devices.
        hidden = not ports and any(d.kind == "nic" and d.driver for d in node.devices.values())
        what = f"an earlier run saw the RDMA port(s) {', '.join(gone)}, which are not there now"
        yield _incident(Code.UNUSED_CARD if hidden else Code.RAIL_DOWN, what, evidence)


def errors(evidence: Evidence) -> Iterator[Incident]:
    ports = {port.name: port for port in judged_ports(evidence)}
    for name in {**ports, **dict.fromkeys(sorted(evidence.node.dropped_ports))}:
        grown, address = evidence.node.grown(name), name in ports and ports[name].pci_address
        where = f"RDMA port {name}" + (f" (PCI {address})" if address else "")
        if grown.pop("link_downed", None) or name in evidence.node.dropped_ports:
            what = f"the link of {where} went down during the run"
            yield Incident(None, Code.RAIL_DROPPED, what, "node")
        for counter, growth in grown.items():
            what, limit = f"{counter} on {where}", _LIMITS.get(counter, math.inf)
            yield Incident(None, *judge_growth(growth, what, Code.RAIL_ERRORS, limit), "node")
