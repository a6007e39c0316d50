"""The RDMA ports: InfiniBand, RoCE and EFA."""

import errno
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from msgspec.structs import replace

from gpu_fryer.host import pci, sysfs
from gpu_fryer.records.node_events import RdmaPort

_COUNTERS = {
    "counters": (
        *("link_downed", "local_link_integrity_errors", "excessive_buffer_overrun_errors"),
        *("symbol_error", "link_error_recovery", "port_rcv_errors"),
    ),
    # EFA's ports always claim to be active, and have only these.
    "hw_counters": ("rx_drops", "retrans_timeout_events", "unresponsive_remote_events"),
}
# The ConnectX-7 that manages an HGX B200's NVSwitches has this many. Only root can read its label.
_BRIDGE_FUNCTIONS = 4


class RdmaReader:
    def __init__(self, root: str, with_counters: bool) -> None:
        self._devices, self._with_counters = f"{root}/sys/class/infiniband", with_counters
        self._refused: set[str] = set()

    def read(self) -> Iterator[RdmaPort]:
        names = sorted(os.listdir(self._devices))
        addresses = {name: self._address(name) for name in names}
        virtual = {n for n in names if os.access(f"{self._devices}/{n}/device/physfn", os.F_OK)}
        functions = Counter(a[:-2] for name, a in addresses.items() if a and name not in virtual)
        for name, address in addresses.items():
            directory = f"{self._devices}/{name}"
            ids = (sysfs.text(f"{directory}/{file}") for file in ("device/device", "board_id"))
            model = " ".join(filter(None, [name[:3], *ids]))
            port = RdmaPort(device=name, port="", pci_address=address, model=model)
            if name in virtual:
                port.role = "virtual function"
            elif "bond" in name:
                port.role = "bond"
            elif _manages_switches(directory) or (
                functions[(address or "")[:-2]] >= _BRIDGE_FUNCTIONS
                and sysfs.text(f"{directory}/ports/1/link_layer") != "Ethernet"
            ):
                port.role = "NVSwitch bridge"
            with suppress(FileNotFoundError):  # the device has just gone
                for number in sorted(os.listdir(f"{directory}/ports")):
                    yield self._port(replace(port, port=number), f"{directory}/ports/{number}")

    def _address(self, name: str) -> str | None:
        address = sysfs.link_name(f"{self._devices}/{name}/device")
        return address if address and pci.ADDRESS.fullmatch(address) else None

    def _port(self, port: RdmaPort, directory: str) -> RdmaPort:
        def named(file: str) -> str | None:
            """As in "4: ACTIVE"."""
            return (sysfs.text(f"{directory}/{file}") or "").rpartition(": ")[2] or None

        if port.role != "card":
            return port
        port.state, port.physical_state = named("state"), named("phys_state")
        port.link_layer = named("link_layer")
        with suppress(ValueError, IndexError):
            rate = float((sysfs.text(f"{directory}/rate") or "").split()[0])
            port.gbps = rate if 0 < rate < 1e6 else None
        if self._with_counters:
            port.errors = dict(self._counters(directory))
        return port

    def _counters(self, directory: str) -> Iterator[tuple[str, int]]:
        for group, names in _COUNTERS.items():
            for name in names if directory not in self._refused else ():
                try:
                    yield name, int(sysfs.read_bytes(f"{directory}/{group}/{name}"))
                except ValueError:  # "N/A (no PMA)"
                    continue
                except OSError as error:
                    # Each refused read also writes an error to the kernel log.
                    if error.errno == errno.EINVAL:
                        self._refused.add(directory)
                        return


@cache
def _manages_switches(directory: str) -> bool:
    with suppress(OSError):
        return b"SW_MNG" in sysfs.read_bytes(f"{directory}/device/vpd")
    return False
