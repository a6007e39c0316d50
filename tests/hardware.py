"""A host's PCI bus, RDMA ports and kernel log, as a tree for --host-root."""

import shutil
from pathlib import Path

from stubs import put

_STATES = {
    "ACTIVE": ("4: ACTIVE", "5: LinkUp"),
    "INIT": ("2: INIT", "5: LinkUp"),
    "DOWN": ("1: DOWN", "2: Polling"),
}
_SPEEDS = {1: "2.5", 3: "8.0", 4: "16.0", 5: "32.0"}


def gpu_address(card):
    """As in StubDriver."""
    return f"0000:{0x10 + card:02x}:00.0"


class Hardware:
    def __init__(self, root: Path):
        self.root, self.functions, self._sequence = root, {}, 0
        (root / "sys/bus/pci/devices").mkdir(parents=True)
        self.boot()

    @property
    def flags(self):
        return ["--host-root", self.root]

    def boot(self, uptime_s=86400):
        self._sequence += 1
        put(self.root / "proc/sys/kernel/random/boot_id", f"boot-{self._sequence}\n")
        put(self.root / "proc/uptime", f"{uptime_s}.25 1.0\n")
        put(self.root / "dev/kmsg", "")

    def log(self, text, at_s=1000, priority=4):
        self._sequence += 1
        with (self.root / "dev/kmsg").open("a", errors="surrogateescape") as file:
            file.write(f"{priority},{self._sequence},{at_s * 10**6 + self._sequence},-;{text}\n")

    def xid(self, card, number, rest="pid=1, name=python, details", **options):
        self.log(f"NVRM: Xid (PCI:{gpu_address(card)[:-2]}): {number}, {rest}", **options)

    def function(
        self, address, under=None, ids=("0x1000", "0xc030", "0x060400"), driver="pcieport"
    ):
        parent = self.functions[under] if under else self.root / "sys/devices/pci0000:00"
        self.functions[address] = directory = parent / address
        for name, value in zip(("vendor", "device", "class"), ids, strict=True):
            put(directory / name, f"{value}\n")
        self.link(address, 5, 16, "max")
        self.link(address, 5, 16)
        for kind in ("correctable", "nonfatal", "fatal"):
            self.aer(address, kind, 0)
        if driver:
            (directory / "driver").symlink_to(f"../../bus/pci/drivers/{driver}")
        (self.root / "sys/bus/pci/devices" / address).symlink_to(directory)
        return address

    def link(self, address, generation, width, which="current"):
        put(self.functions[address] / f"{which}_link_speed", f"{_SPEEDS[generation]} GT/s PCIe\n")
        put(self.functions[address] / f"{which}_link_width", f"{width}\n")

    def aer(self, address, kind, count):
        total = {"correctable": "COR"}.get(kind, kind.upper())
        put(self.functions[address] / f"aer_dev_{kind}", f"Bad TLP 9\nTOTAL_ERR_{total} {count}\n")

    def remove(self, address):
        shutil.rmtree(self.functions.pop(address))
        (self.root / "sys/bus/pci/devices" / address).unlink()

    def gpus(self, cards, driver="nvidia", device="0x2330", kind="0x030200"):
        """Each under a root port 0001:N:00.0, and a switch's ports 0002:N:00.0 and 0003:N:00.0."""
        for card in cards:
            above = None
            for domain in (1, 2, 3):
                bridge = f"{domain:04}{gpu_address(card)[4:]}"
                above = bridge if bridge in self.functions else self.function(bridge, above)
            self.function(gpu_address(card), above, ("0x10de", device, kind), driver)
        return self

    def nic(
        self, name, address, state="ACTIVE", gbps=400, layer="InfiniBand", virtual=False, under=None
    ):
        bridge = f"0004{address[4:-1]}0"
        above = bridge if bridge in self.functions else self.function(bridge, under)
        self.function(address, above, ("0x15b3", "0x1021", "0x020700"), "mlx5_core")
        directory = self.functions[address] / "infiniband" / name
        put(directory / "ports/1/link_layer", f"{layer}\n")
        (directory / "device").symlink_to(f"../../../{address}")
        (self.root / "sys/class/infiniband").mkdir(parents=True, exist_ok=True)
        (self.root / "sys/class/infiniband" / name).symlink_to(directory)
        if virtual:
            (self.functions[address] / "physfn").symlink_to(".")
        self.port(name, state, gbps)
        for counter in ("link_downed", "symbol_error", "local_link_integrity_errors"):
            self.count(name, counter, 7)

    def rails(self, count=4):
        for number in range(count):
            self.nic(f"mlx5_{number}", f"0000:{0x80 + number:02x}:00.0")
        return self

    def port_file(self, name, file):
        return self.root / "sys/class/infiniband" / name / "ports/1" / file

    def port(self, name, state="ACTIVE", gbps=400):
        texts = (*_STATES[state], f"{gbps} Gb/sec (4X NDR)")
        for file, text in zip(("state", "phys_state", "rate"), texts, strict=True):
            put(self.port_file(name, file), f"{text}\n")

    def count(self, name, counter, value):
        put(self.port_file(name, f"counters/{counter}"), f"{value}\n")

    def memory_errors(self, corrected=0, uncorrected=0):
        put(self.root / "sys/devices/system/edac/mc/mc0/ce_count", f"{corrected}\n")
        put(self.root / "sys/devices/system/edac/mc/mc0/ue_count", f"{uncorrected}\n")
