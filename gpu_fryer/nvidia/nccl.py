"""Keeping NCCL to chosen rails, and reading from its log which path it took."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpu_fryer.records.network_events import Rail

# Or the data of one pair could go through NVLink, another GPU or a second port.
_ONE_RAIL = {
    "NCCL_PXN_DISABLE": "1",
    "NCCL_IB_MERGE_NICS": "0",
    "NCCL_MNNVL_ENABLE": "0",
    "NCCL_P2P_DISABLE": "1",
    "NCCL_SHM_DISABLE": "1",
    "FI_EFA_ENABLE_SHM_TRANSFER": "0",
}
_SETUP_ERRORS = re.compile(
    r"ibv_(reg_|create_|alloc_|open_)|allocate memory|out of memory|cuda failure|mismatch"
    r"|invalid (usage|argument)|incompatible|truncated|too many open files",
    re.IGNORECASE,
)


def site_setting(name: str, environment: Mapping[str, str]) -> str:
    """The environment goes before the user's file, and that before the system's."""
    found = [environment.get(name, "")]
    for path in (environment.get("NCCL_CONF_FILE") or "~/.nccl.conf", "/etc/nccl.conf"):
        with suppress(OSError, RuntimeError):  # the latter if the user has no home
            text = Path(path).expanduser().read_text(errors="replace")
            found += re.findall(rf"^{name}=(.*)$", text, re.MULTILINE)
    return next(filter(None, found), "").strip()


def allows(setting: str, port: str) -> bool:
    """Whether NCCL_IB_HCA admits a port such as mlx5_0:1."""
    excludes, exact = setting.startswith("^"), setting.removeprefix("^").startswith("=")
    device, _, number = port.partition(":")
    entries = [entry.split(":") for entry in setting.lstrip("^=").split(",") if entry]
    listed = any(
        (device == name if exact else device.startswith(name)) and rest[:1] in ([], [number])
        for name, *rest in entries
    )
    return not entries or listed != excludes


def settings(
    rails: Sequence[Rail], pair: bool, log: Path, interfaces: Sequence[str]
) -> dict[str, str]:
    """All else stays as the site has set it. `interfaces` are known to reach the other nodes."""
    found = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,NET", "NCCL_DEBUG_FILE": str(log)}
    names = "=" + ",".join(rail.name for rail in rails)  # without the sign, they are prefixes
    if rails[0].rdma:
        # NCCL would introduce its ranks over the first IPoIB interface, and report a dead link only
        # after 30 s.
        defaults = {"NCCL_SOCKET_IFNAME": ",".join(interfaces), "NCCL_IB_TIMEOUT": "18"}
        found |= {n: v for n, v in defaults.items() if v and not site_setting(n, os.environ)}
        found["NCCL_IB_HCA"] = names
    else:
        found |= {"NCCL_SOCKET_IFNAME": names, "NCCL_NET": "Socket"}
    # With a host id of its own, a rank can be paired with another in the same node.
    return found | (_ONE_RAIL | {"NCCL_HOSTID": os.urandom(8).hex()} if pair else {})


class NcclPath(NamedTuple):
    sockets: bool
    gpu_direct: bool | None
    warning: str
    started: bool
    """Whether the ranks had met, and so a failure can be the rail's."""


def is_of_the_setup(error: str) -> bool:
    return bool(_SETUP_ERRORS.search(error))


def path_in(log: str) -> NcclPath:
    ways = re.findall(r" via NET/\S.*", log)
    return NcclPath(
        sockets="Using network Socket" in log,
        gpu_direct=all("GDRDMA" in way for way in ways) if ways else None,
        warning="".join(re.findall(r"NCCL WARN (.*)", log)[:1]),
        started=bool(ways) or "Init COMPLETE" in log,
    )
