"""Which boot of the host this is, and how long ago it began."""

from contextlib import suppress
from pathlib import Path

from gpu_fryer.host import sysfs


def uptime_s(root: Path) -> int | None:
    with suppress(ValueError, IndexError, OverflowError):
        return int(float((sysfs.text(f"{root}/proc/uptime") or "").split()[0]))
    return None


def boot_id(root: Path) -> str | None:
    return sysfs.text(f"{root}/proc/sys/kernel/random/boot_id")
