"""The process that reads the host's hardware, so that a read which blocks costs only its part."""

import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from gpu_fryer.errors import as_finding_error
from gpu_fryer.host import pci, sysfs
from gpu_fryer.host.rdma import RdmaReader
from gpu_fryer.nvidia.kernel_log import KernelLog
from gpu_fryer.processes.channel import ParentChannel
from gpu_fryer.processes.protocol import Finished, ReadHost
from gpu_fryer.records.node_events import (
    HostEvent,
    HostMemoryErrors,
    HostPart,
    Part,
    PciDevice,
    RdmaPort,
)

_MOUNT_SYS = "mount the host's /sys read-only, and pass --host-root"
_HOW_TO_GRANT: dict[Part, str] = {
    "kernel log": "run as root, or set kernel.dmesg_restrict=0. In Docker, add --device /dev/kmsg:"
    "/dev/kmsg:r --cap-add SYSLOG",
    "PCI bus": _MOUNT_SYS,
    "RDMA ports": _MOUNT_SYS,
    "host memory errors": _MOUNT_SYS,
}


def _memory_errors(root: str) -> Iterator[HostMemoryErrors]:
    for controller in sorted(Path(f"{root}/sys/devices/system/edac/mc").iterdir()):
        counts = {
            kind: count
            for kind, file in (("corrected", "ce_count"), ("uncorrected", "ue_count"))
            if (count := sysfs.number(f"{controller}/{file}")) is not None
        }
        if counts:
            yield HostMemoryErrors(controller.name, counts)


class _PartReader(threading.Thread):
    def __init__(self, part: Part, read: Callable[[], Iterator[HostEvent]], root: str) -> None:
        super().__init__(daemon=True)
        self._part, self._read, self._root = part, read, root
        self._events: list[HostEvent] = []
        self.start()

    def run(self) -> None:
        part, optional = self._part, self._part in ("RDMA ports", "host memory errors")
        try:
            for event in self._read():
                self._events.append(event)
            end = HostPart(part, "absent" if optional and not self._events else "read")
        except OSError as error:
            # Without its driver, the kernel has no such directory.
            if (
                optional
                and isinstance(error, FileNotFoundError)
                and Path(f"{self._root}/sys").is_dir()
            ):
                end = HostPart(part, "absent")
            else:
                reason = f"{error.filename or 'reading it'}: {error.strerror}"
                end = HostPart(part, "unreadable", f"{reason}. To check it, {_HOW_TO_GRANT[part]}")
        except Exception as error:
            end = HostPart(part, "unreadable", f"a bug in gpu-fryer: {as_finding_error(error)}")
        self._events.append(end)

    def events(self, deadline: float) -> list[HostEvent]:
        self.join(max(deadline - time.monotonic(), 0))
        if not self.is_alive():
            return self._events
        path = sysfs.reading.get(self.ident or 0) if self._part != "kernel log" else None
        return [*self._events, HostPart(self._part, "blocked", path)]


def serve(channel: ParentChannel) -> None:
    order = channel.expect(ReadHost)
    root = order.root.rstrip("/")
    parts: dict[Part, Callable[[], Iterator[HostEvent]]] = {
        "PCI bus": lambda: pci.read(root),
        "RDMA ports": RdmaReader(root, order.with_counters).read,
        "host memory errors": lambda: _memory_errors(root),
        "kernel log": KernelLog(root).read,
    }
    readers: dict[Part, _PartReader] = {}
    sent: dict[Part, set[bytes]] = {}
    present: dict[Part, set[str]] = {}
    while True:
        deadline = time.monotonic() + order.timeout_s
        # One that was blocked is waited for again, so that none of its events is lost.
        readers = {
            part: readers.get(part) or _PartReader(part, read, root) for part, read in parts.items()
        }
        for part, reader in list(readers.items()):
            events = reader.events(deadline)
            end = events[-1]
            assert isinstance(end, HostPart)
            if end.outcome in ("read", "absent"):
                names = {e.name for e in events if isinstance(e, RdmaPort)}
                names |= {e.address for e in events if isinstance(e, PciDevice)}
                end.gone, present[part] = sorted(present.get(part, set()) - names), names
            encoded = [msgspec.json.encode(event) for event in events]
            for event, data in zip(events, encoded, strict=True):
                if data not in sent.get(part, ()):
                    channel.send(event)
            sent[part] = set(encoded)
            if end.outcome != "blocked":
                del readers[part]
        channel.send(Finished())
        order = channel.expect(ReadHost)


if __name__ == "__main__":
    parent = ParentChannel()
    with parent.reporting_failure():
        serve(parent)
