"""Which machine and which boot this is, and how long ago it began."""

import hashlib
from contextlib import suppress
from pathlib import Path

from gpu_fryer.host import sysfs


def uptime_s(root: Path) -> int | None:
    with suppress(ValueError, IndexError, OverflowError):
        return int(float((sysfs.text(f"{root}/proc/uptime") or "").split()[0]))
    return None


def boot_id(root: Path) -> str | None:
    return sysfs.text(f"{root}/proc/sys/kernel/random/boot_id")


def machine_id(root: Path) -> str | None:
    """Only root can read the mainboard's UUID, so a record holds a hash of it."""
    uuid = sysfs.text(f"{root}/sys/class/dmi/id/product_uuid")
    return hashlib.sha256(uuid.encode()).hexdigest()[:16] if uuid else None
