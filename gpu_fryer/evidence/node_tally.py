"""What the host's /sys and kernel log have shown over a run."""

from collections import defaultdict

from gpu_fryer.evidence.tallies import Growth
from gpu_fryer.records.events import KnownNode
from gpu_fryer.records.node_events import (
    Chassis,
    HostEvent,
    HostMemoryErrors,
    HostPart,
    KernelError,
    Part,
    PciDevice,
    RdmaPort,
)


class NodeTally:
    def __init__(self) -> None:
        self.known = KnownNode()
        self.parts: dict[Part, HostPart] = {}
        self.devices: dict[str, PciDevice] = {}
        self.ports: dict[str, RdmaPort] = {}
        self.dropped_ports: set[str] = set()
        self.earlier_errors: dict[str, KernelError] = {}
        self.new_errors: dict[str, KernelError] = {}
        self.chassis = Chassis(None, None)
        self.growth: defaultdict[str, dict[str, Growth]] = defaultdict(dict)
        """By PCI address, port or memory controller, and then by counter."""
        self.memory_controllers: set[str] = set()

    def add(self, event: HostEvent, second: int) -> None:
        match event:
            case HostPart():
                self.parts[event.part] = event
                for name in event.gone:
                    self.devices.pop(name, None)
                    if (port := self.ports.pop(name, None)) and port.active:
                        self.dropped_ports.add(name)
            case PciDevice():
                self.devices[event.address] = event
                for function in event.path:
                    self._count(function.address, function.errors, second)
            case RdmaPort():
                if (before := self.ports.get(event.name)) and before.active and not event.active:
                    self.dropped_ports.add(event.name)
                self.ports[event.name] = event
                self._count(event.name, event.errors, second)
            case KernelError():
                (self.new_errors if event.during_run else self.earlier_errors)[event.key] = event
            case HostMemoryErrors():
                self.memory_controllers.add(event.controller)
                self._count(event.controller, event.errors, second)
            case Chassis():
                self.chassis = event

    def _count(self, source: str, counters: dict[str, int], second: int) -> None:
        for name, value in counters.items():
            self.growth[source].setdefault(name, Growth(value)).add(value, second)

    def grown(self, source: str) -> dict[str, Growth]:
        return {name: each for name, each in self.growth.get(source, {}).items() if each.total}

    def has_read(self, part: Part) -> bool:
        return part in self.parts and self.parts[part].outcome == "read"

    @property
    def parts_read(self) -> list[Part]:
        return [part for part in self.parts if self.has_read(part)]

    @property
    def gpus_on_bus(self) -> list[str]:
        return [address for address, device in self.devices.items() if device.kind != "nic"]
