"""Which rails this node tests, and which GPU uses each."""

import os
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import psutil

from gpu_fryer import hostlist
from gpu_fryer.evidence.node_tally import NodeTally
from gpu_fryer.nvidia import nccl
from gpu_fryer.records.events import Gpu
from gpu_fryer.records.network_events import Rail
from gpu_fryer.records.node_events import RdmaPort, sysfs_address


class RailAndGpu(NamedTuple):
    rail: Rail
    gpu: Gpu
    problem: str | None = None
    """Why no data can use it."""


def _shared_bridges(gpu: Gpu, port: RdmaPort | None, node: NodeTally) -> int:
    addresses = (sysfs_address(gpu.pci_address), (port and port.pci_address) or "")
    paths = (
        [f.address for f in node.devices[a].path] if a in node.devices else [] for a in addresses
    )
    return len(set(next(paths)).intersection(next(paths)))


def _nearest_ports(gpus: Sequence[Gpu], node: NodeTally) -> list[RdmaPort]:
    """A card that is down keeps its place, so that the other rails still match on all nodes."""
    setting = nccl.site_setting("NCCL_IB_HCA", os.environ)
    allowed = [port for port in node.ports.values() if nccl.allows(setting, port.name)]
    active = [port for port in allowed if port.active]
    # A port that is down gives no rate, so that of its model stands for it.
    gbps = {port.model: port.gbps or 0 for port in sorted(active, key=lambda p: p.gbps or 0)}
    up = {port.card for port in active}
    down = {
        p.card: p for p in reversed(allowed) if p.state and p.card not in up and p.model in gbps
    }
    ports = [*active, *down.values()] or [port for port in allowed if port.role == "bond"]
    ports.sort(key=lambda port: hostlist.natural(port.name))
    uses = Counter[str]()
    for gpu in gpus if ports else ():
        best = max(
            ports,
            key=lambda p: (
                _shared_bridges(gpu, p, node),
                (p.active and p.gbps) or gbps.get(p.model, 0),
                -uses[p.name],
            ),
        )
        uses[best.name] += 1
    return [node.ports[name] for name in uses]


def interface_with(address: str | None) -> list[str]:
    interfaces = psutil.net_if_addrs().items()
    return [name for name, its in interfaces if any(each.address == address for each in its)][:1]


def down(rails: Sequence[Rail]) -> list[str]:
    """Those that are network interfaces with no link."""
    interfaces = psutil.net_if_stats()
    return [r.name for r in rails if r.name in interfaces and not interfaces[r.name].isup]


def choose(
    named: Sequence[str], gpus: Sequence[Gpu], node: NodeTally, rdma: bool, default: list[str]
) -> list[RailAndGpu]:
    """With no RDMA port, the rails are the `default` interfaces."""
    ports = node.ports.values() if rdma else ()
    nearest = [port.name for port in _nearest_ports(gpus, node)] if rdma else []
    interfaces, uses, found = psutil.net_if_stats(), Counter[int](), []
    for name in named or nearest or default:
        port = next((port for port in ports if name.lower() in (port.name, port.device)), None)
        gpu = min(gpus, key=lambda g: (-_shared_bridges(g, port, node), uses[g.index]))
        uses[gpu.index] += 1
        if port:
            down = f"{port.name} is {port.state}" if port.state and not port.active else None
            found.append(RailAndGpu(Rail(port.name, True, port.gbps or 0), gpu, down))
        elif name in interfaces:
            found.append(RailAndGpu(Rail(name, False, max(interfaces[name].speed, 0) / 1000), gpu))
        else:
            what = "RDMA device or network interface" if rdma else "network interface"
            found.append(RailAndGpu(Rail(name, False), gpu, f"there is no {what} named {name}"))
    return found
