"""The NVIDIA driver's errors in the kernel log, in bounded memory however many lines there are."""

import itertools
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from gpu_fryer.nvidia import xid
from gpu_fryer.records.node_events import KernelError, sysfs_address

# /dev/kmsg gives one record for each read, and a plain file as much as is asked for.
_READ_BYTES, _READS_IN_A_CHUNK = 1 << 13, 64
_MAX_LINE_CHARS = 300
_MAX_KINDS = 256
# Priorities from 8 on are those of lines that a program wrote.
_ERROR = re.compile(
    rb"[0-7],\d{1,19},\d{1,19},[^;]*;(?:"
    rb"(?:NVRM: |nvidia-nvswitch\d*: )?"
    rb"(S?Xid) \((?:PCI:)?([\da-fA-F:]{10,16})[^)]{0,40}\): (\d{1,6})"
    rb"|NVRM: (?:The NVIDIA )?GPU (?:at )?(?:PCI:)?([\da-fA-F:]{10,16})"
    rb".*?(fallen off the bus|RmInitAdapter failed))"
)
_SEVERITY = re.compile(rb".*\b(Non-?fatal|Fatal)\b")  # the last, which no process name can follow

_Key = tuple[bytes | None, ...]


class KernelLog:
    """The first read gives the errors since boot. Later ones give those since the first."""

    def __init__(self, root: str) -> None:
        self._path, self._fd = f"{root}/dev/kmsg", -1
        self._rest = b""
        self._during_run = False
        self._found: dict[tuple[_Key, bool], tuple[int, bytes]] = {}
        """The count of each kind of error, and its last line."""

    def read(self) -> Iterator[KernelError]:
        if self._fd < 0:
            self._fd = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
        for chunk in self._chunks():
            if b"NVRM: " in chunk or b"SXid" in chunk:
                self._scan(chunk)
        for (key, fatal), (count, line) in self._found.items():
            yield _error(key, fatal, count, line, self._during_run)
        if not self._during_run:
            self._found, self._during_run = {}, True

    def _chunks(self) -> Iterator[bytes]:
        """Each ends with a whole line."""
        reads = self._reads()
        while data := b"".join(itertools.islice(reads, _READS_IN_A_CHUNK)):
            lines, _, rest = (self._rest + data).rpartition(b"\n")
            self._rest = rest[:_READ_BYTES]
            yield lines

    def _reads(self) -> Iterator[bytes]:
        with suppress(BlockingIOError):
            while True:
                with suppress(BrokenPipeError):  # the kernel overwrote records before we read them
                    yield from iter(partial(os.read, self._fd, _READ_BYTES), b"")
                    return

    def _scan(self, chunk: bytes) -> None:
        found = self._found
        for line in chunk.split(b"\n"):
            if not (match := _ERROR.match(line)):
                continue
            key = match.groups()
            if key[0] == b"SXid" and not _SEVERITY.match(line):  # more data about the line before
                continue
            entry = key, _is_fatal(key, line)
            if entry in found:
                found[entry] = found[entry][0] + 1, line
            elif len(found) < _MAX_KINDS * (1 + entry[1]):  # fatal errors have room of their own
                found[entry] = 1, line


def _is_fatal(key: _Key, line: bytes) -> bool:
    kind, _, number, _, _ = key
    if not number:
        return True
    if kind == b"Xid" and int(number) not in xid.JUDGED_BY_THE_KERNEL:
        return int(number) in xid.FATAL
    return bool((severity := _SEVERITY.match(line)) and severity[1] == b"Fatal")


def _error(key: _Key, fatal: bool, count: int, line: bytes, during_run: bool) -> KernelError:
    kind, address, number, other_address, trouble = ((part or b"").decode() for part in key)
    head, _, text = line.decode(errors="replace").partition(";")
    _, sequence, uptime_us, *_ = head.split(",")
    fallen = trouble == "fallen off the bus"
    return KernelError(
        address=sysfs_address(f"{(address or other_address).rstrip(':')}.0"),
        kind="SXid" if kind == "SXid" else "Xid" if kind or fallen else "init",
        number=int(number or xid.FALLEN_OFF_THE_BUS * fallen),
        fatal=fatal,
        count=count,
        sequence=int(sequence),
        uptime_us=int(uptime_us),
        line=" ".join(text.replace("\\x0a", " ").split())[:_MAX_LINE_CHARS],
        during_run=during_run,
    )
