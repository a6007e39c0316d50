"""The host memory that this process may still take, from /proc and its cgroups."""

import os
import re
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple


class Headroom(NamedTuple):
    available_bytes: int
    limited_by: str


class Host:
    def __init__(self, root: Path) -> None:
        # Under a real mount of the host's /proc, our own cgroups are still only at the usual place.
        if (root / "proc/self").is_symlink() or not (root / "proc/meminfo").exists():
            root = Path("/")
        self._proc = root / "proc"
        self._v1, self._levels = _memory_cgroup(root)

    def headroom(self) -> Headroom:
        """The least of MemAvailable and the room at each cgroup level."""
        rooms = [Headroom(_table(self._proc / "meminfo")["MemAvailable:"] * 1024, "MemAvailable")]
        for level in self._levels:
            # The root level, and one without the memory controller, lack these files.
            with suppress(OSError, KeyError):
                room = _room_v1(level) if self._v1 else _room_v2(level)
                rooms.append(Headroom(max(room, 0), f"the limit of cgroup {level}"))
        return min(rooms)

    def oom_kills(self) -> int:
        """OOM kills in the nearest cgroup that counts them, or else on the whole host."""
        name = "memory.oom_control" if self._v1 else "memory.events"
        for path in [*(level / name for level in self._levels), self._proc / "vmstat"]:
            with suppress(OSError, KeyError):
                return _table(path)["oom_kill"]
        return 0


def _table(path: Path) -> dict[str, int]:
    rows = (line.split() for line in path.read_text().splitlines())
    return {row[0]: int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}


def _reclaimable(stat: dict[str, int], prefix: str, mapped: str) -> int:
    """The page cache, as MemAvailable counts it, but without libraries that are in use."""
    active = stat.get(f"{prefix}active_file", 0) - stat.get(mapped, 0)
    return stat[f"{prefix}inactive_file"] + max(active, 0)


def _room_v1(level: Path) -> int:
    stat = _table(level / "memory.stat")
    used = int((level / "memory.usage_in_bytes").read_text())
    reclaimable = _reclaimable(stat, "total_", "total_mapped_file")
    return stat["hierarchical_memory_limit"] - (used - reclaimable)


def _room_v2(level: Path) -> int:
    texts = ((level / name).read_text().strip() for name in ("memory.max", "memory.high"))
    limit = min((int(text) for text in texts if text != "max"), default=1 << 63)
    reclaimable = _reclaimable(_table(level / "memory.stat"), "", "file_mapped")
    return limit - (int((level / "memory.current").read_text()) - reclaimable)


def _memory_cgroup(root: Path) -> tuple[bool, list[Path]]:
    """Whether memory is under cgroup v1, and our cgroup's directory followed by its ancestors'."""
    try:
        lines, mounts = (
            [
                os.fsdecode(line)
                for line in (root / "proc/self" / name).read_bytes().split(b"\n")
                if line
            ]
            for name in ("cgroup", "mountinfo")
        )
    except OSError:
        return False, []
    groups = {
        controller: PurePosixPath(path)
        for _, controllers, path in (line.split(":", 2) for line in lines)
        for controller in controllers.split(",")
    }
    v1 = "memory" in groups
    group = groups.get("memory" if v1 else "", PurePosixPath("/"))
    found = []
    for mount in mounts:
        fields = mount.split(" ")
        kind, options = fields[fields.index("-") + 1], fields[-1].split(",")
        if (kind == "cgroup" and "memory" in options) if v1 else kind == "cgroup2":
            mounted, top = (
                re.sub(r"\\([0-7]{3})", lambda m: chr(int(m[1], 8)), field) for field in fields[3:5]
            )
            below = group.relative_to(mounted) if group.is_relative_to(mounted) else None
            found.append((root / top.lstrip("/"), below))
    if not found:
        return v1, []
    # Of those that hold our cgroup, the last: enroot mounts it twice, and that is the live one.
    directory, below = max(reversed(found), key=lambda mount: mount[1] is not None)
    below = below or PurePosixPath()
    return v1, [directory / part for part in (below, *below.parents)]
