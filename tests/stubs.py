"""Hardware and hosts that a test sets up, and can change while a burn runs."""

import os
import subprocess
from pathlib import Path

from gpu_fryer.units import GIB

# As a real H100 answers under load.
H100 = {
    "name": "NVIDIA H100 80GB HBM3",
    "vbios": "96.00.74.00.01",
    "major": 9,
    "minor": 0,
    "total_bytes": 85520809984,
    "used_bytes": 0,
    "processes": 0,
    "celsius": 64,
    "field_82": 66,
    "power_mw": 698000,
    "limit_mw": 700000,
    "default_limit_mw": 700000,
    "mhz": 1335,
    "max_mhz": 1980,
    "mask": 0x4,
    "field_269": 0,
    "field_270": 0,
    "field_271": 0,
    "mig": 0,
    "ecc": 1,
    "virtualization": 0,
    **{"max_generation": 5, "generation": 5, "max_width": 16, "width": 16, "replays": 0},
    **{"slowdown_c": 89, "max_c": 87, "max_memory_c": 95},
    **{"corrected": 0, "uncorrected": 0, "uncorrected_ever": 0},
    **{"remapped": 0, "remap_pending": 0, "remap_failed": 0, "field_230": 0, "events": 1},
    **{"nvlinks": 18, "nvlinks_up": 18, "field_161": 0, "field_162": 0, "field_163": 0},
}


def build_driver(library: Path, *flags: str) -> Path:
    source = Path(__file__).with_name("stub_driver.c")
    subprocess.run(["cc", "-shared", "-fPIC", *flags, source, "-o", library], check=True)
    return library


def put(path: Path, value) -> None:
    """Atomically, as another process may be reading. None removes the file."""
    if value is None:
        path.unlink(missing_ok=True)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(path.name + ".new")
    draft.write_bytes(os.fsencode(str(value)))
    draft.replace(path)


class StubDriver:
    """The files that stub_driver.c answers from."""

    def __init__(self, folder: Path, library: Path):
        self.folder, self.library = folder, library
        self.count = 0
        self.system(init=0, version="580.159", count=0)

    def _write(self, device, answers):
        for key, value in answers.items():
            put(self.folder / f"{device}.{key}", value)

    def system(self, **answers):
        self._write(0, answers)

    def set(self, card, **answers):
        self._write(card + 1, answers)

    @staticmethod
    def uuid(card):
        return f"{0xA0 + card:02x}000000-0000-0000-0000-000000000000"

    def add(self, how_many=1, **answers):
        for card in range(self.count, self.count + how_many):
            identity = {
                "uuid": f"GPU-{self.uuid(card)}",
                "pci": f"00000000:{0x10 + card:02X}:00.0",
                "serial": f"SN{card}",
                "device_minor": card,
            }
            self.set(card, **(H100 | identity | answers))
        self.count += how_many
        self.system(count=self.count)
        return self

    def add_slice(self, card, place):
        uuid = f"MIG-{card}{place}000000-0000-0000-0000-000000000000"
        self.set(card, mig=1, max_slices=7, processes="!4")
        answers = {"uuid": uuid, "name": f"{H100['name']} MIG 1g.10gb", "total_bytes": 10 * GIB}
        self._write(100 * (card + 1) + place, answers | {"processes": 0})
        return uuid

    @property
    def flags(self):
        return ["--nvml-lib-path", self.library, "--simulate", self.count]


class FakeHost:
    """A /proc and /sys tree, with cgroup v2 mounted and this process in /job/step."""

    def __init__(self, root: Path):
        self.root = root
        self.available(64 * GIB)
        self.write("proc/self/cgroup", "0::/job/step\n")
        self.write("proc/self/mountinfo", "30 1 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n")
        self.oom_kills(0)

    def write(self, path, value):
        put(self.root / path, value)

    def available(self, size_bytes):
        self.write("proc/meminfo", f"MemTotal: 999999999 kB\nMemAvailable: {size_bytes >> 10} kB\n")

    def oom_kills(self, count):
        self.write("sys/fs/cgroup/job/step/memory.events", f"oom 0\noom_kill {count}\n")

    def limit(self, group, most="max", high="max", current=0, inactive_file=0):
        folder = f"sys/fs/cgroup/{group}"
        self.write(f"{folder}/memory.max", f"{most}\n")
        self.write(f"{folder}/memory.high", f"{high}\n")
        self.write(f"{folder}/memory.current", f"{current}\n")
        self.write(f"{folder}/memory.stat", f"anon 1\ninactive_file {inactive_file}\n")

    @property
    def flags(self):
        return ["--host-root", self.root]
