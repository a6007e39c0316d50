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
_WAITING_FOR_THE_SUBNET_MANAGER = ("INIT", "ARMED")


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
    """A dual-port card has two PCI functions, and often only one cable."""
    ports_of: defaultdict[str, list[RdmaPort]] = defaultdict(list)
    for port in judged_ports(evidence):
        ports_of[port.pci_address[:-2] if port.pci_address else port.device].append(port)
    groups: defaultdict[Hashable, list[_Card]] = defaultdict(list)
    for ports in ports_of.values():
        active = [port for port in ports if port.active]
        card = _Card(ports, len(active), max((port.gbps or 0 for port in active), default=0))
        groups[ports[0].model, ports[0].link_layer, len(ports)].append(card)
    yield from groups.values()


def links(evidence: Evidence) -> Iterator[Incident]:
    run, node = evidence.run, evidence.node
    # A site's description says which rails there should be, and then that alone is the measure.
    if not node.has_read("RDMA ports") or (run and run.expect and run.expect.rails):
        return
    for cards in _alike(evidence):
        for card in cards:
            if found := _judge(card, cards, set(node.known.active_ports)):
                code, what = found
                if evidence.just_booted and code in (Code.RAIL_DOWN, Code.RAIL_NOT_ACTIVE):
                    code, what = Code.RAIL_NOT_READY, f"{what} (the node has only just booted)"
                yield Incident(None, code, f"RDMA card {card} {what}", "node")


def _judge(card: _Card, alike: list[_Card], were_active: set[str]) -> tuple[Code, str] | None:
    others = len(alike) - 1
    more_ports = sum(other.active > card.active for other in alike)
    lacks_a_port = not card.active or 2 * more_ports > others
    waiting = [port for port in card.ports if port.state in _WAITING_FOR_THE_SUBNET_MANAGER]
    if waiting and lacks_a_port:
        return Code.RAIL_NOT_ACTIVE, f"has a link, but port {waiting[0].port} is {waiting[0].state}"
    if lacks_a_port:
        port = next(port for port in card.ports if not port.active)
        what = f"has no link on {port.name} ({port.state}, {port.physical_state})"
        if 2 * more_ports > others:
            return Code.RAIL_DOWN, f"{what}, and {more_ports} of {others} cards like it have"
        if any(each.name in were_active for each in card.ports):
            hint = "if that is intended, run gpu-fryer clear --node"
            return Code.RAIL_DOWN, f"{what}, and it had one in an earlier run ({hint})"
        # Most servers have an Ethernet port that could do RDMA and that nobody uses.
        unused_ethernet = port.link_layer != "InfiniBand" and not others
        return None if unused_ethernet else (Code.UNUSED_CARD, f"{what}, perhaps by design")
    faster = [other.gbps for other in alike if other.gbps > card.gbps]
    if card.gbps and 2 * len(faster) > sum(bool(other.gbps) for other in alike) - 1:
        against = f"{len(faster)} of {others} cards like it run at {min(faster):g} or more"
        return Code.RAIL_SLOW, f"runs at {card.gbps:g} Gb/s, and {against}"
    return None


def errors(evidence: Evidence) -> Iterator[Incident]:
    for port in judged_ports(evidence):
        grown = evidence.node.grown(port.name)
        if grown.pop("link_downed", None) or port.name in evidence.node.dropped_ports:
            what = f"the link of RDMA port {port.name} went down during the run"
            yield Incident(None, Code.RAIL_DROPPED, what, "node")
        for name, growth in grown.items():
            what, limit = f"{name} on RDMA port {port.name}", _LIMITS.get(name, math.inf)
            yield Incident(None, *judge_growth(growth, what, Code.RAIL_ERRORS, limit), "node")
