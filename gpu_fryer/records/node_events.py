"""The events that come from the host's /sys and kernel log. Each is sent at the start, and whenever
it changes. They are stored, so a field that is added needs a default."""

from typing import Literal

from msgspec import Struct

from gpu_fryer.records.base import PcieLink, Tagged

Part = Literal["PCI bus", "kernel log", "RDMA ports", "host memory errors"]


class HostPart(Tagged, tag="host_part"):
    """How the reading of one part of the host ended. It follows that part's events."""

    part: Part
    outcome: Literal["read", "absent", "unreadable", "blocked"]
    reason: str | None = None
    gone: list[str] = []
    """The PCI addresses or ports that the reading before this one had, and that are not there."""


class PciFunction(Struct):
    address: str
    link: PcieLink | None = None
    max_link: PcieLink | None = None
    errors: dict[str, int] = {}
    """AER's totals: `correctable`, `nonfatal` and `fatal`."""
    acs_redirects: bool = False
    """Whether this bridge sends traffic between devices up to the CPU. Only root can read that."""


class PciDevice(Tagged, tag="pci_device", kw_only=True):
    """A GPU or an RDMA card on the bus."""

    address: str
    kind: Literal["gpu", "display", "nic"]
    """A `display` is a GPU with video outputs."""
    device_id: str
    driver: str | None
    slot: str | None = None
    iommu: str | None = None
    """The type of its IOMMU group. `DMA` and `DMA-FQ` translate addresses."""
    path: list[PciFunction] = []
    """From the root port down to the device itself."""

    @property
    def is_for_a_guest(self) -> bool:
        return "vfio" in (self.driver or "") or self.driver == "pci-stub"


class RdmaPort(Tagged, tag="rdma_port", kw_only=True):
    device: str
    port: str
    pci_address: str | None = None
    model: str
    """Its driver, PCI device id and board id."""
    role: Literal["card", "virtual function", "bond", "NVSwitch bridge"] = "card"
    link_layer: str | None = None
    state: str | None = None
    physical_state: str | None = None
    gbps: float | None = None
    errors: dict[str, int] = {}

    @property
    def name(self) -> str:
        return f"{self.device}:{self.port}"

    @property
    def card(self) -> str:
        """A card can have a PCI function for each of its ports."""
        return self.pci_address[:-2] if self.pci_address else self.device

    @property
    def active(self) -> bool:
        return (self.state or "").startswith("ACTIVE")

    @property
    def waits_for_the_subnet_manager(self) -> bool:
        return self.state in ("INIT", "ARMED")


class KernelError(Tagged, tag="kernel_error", kw_only=True):
    """All the kernel's lines about one kind of error on one device. The details are the last's."""

    address: str
    kind: Literal["Xid", "SXid", "init"]
    """An `init` error is the driver's failure to start a GPU."""
    number: int
    fatal: bool
    count: int = 1
    sequence: int
    uptime_us: int
    line: str
    during_run: bool = False

    @property
    def key(self) -> str:
        return f"{self.address} {self.kind} {self.number} {'fatal' if self.fatal else 'other'}"


class HostMemoryErrors(Tagged, tag="host_memory_errors"):
    """EDAC's totals for one memory controller."""

    controller: str
    errors: dict[str, int]
    """`corrected` and `uncorrected`."""


class Chassis(Tagged, tag="chassis"):
    model: str | None
    serial: str | None


HostEvent = HostPart | PciDevice | RdmaPort | KernelError | HostMemoryErrors | Chassis


def sysfs_address(nvml_address: str | None) -> str:
    """NVML writes the domain with eight digits, and sysfs with four or more."""
    domain, _, rest = (nvml_address or "").lower().partition(":")
    return f"{domain.lstrip('0'):0>4}:{rest}"
