"""Where the nodes meet, and which of them this one is, from the options or the launcher."""

import hashlib
import re
from collections.abc import Mapping
from typing import NamedTuple

from gpu_fryer import __version__, hostlist
from gpu_fryer.errors import BadCommand
from gpu_fryer.records.network_events import MAX_NODES

DEFAULT_PORT = 29617
# Below those that Linux gives to outgoing connections.
_JOB_PORTS = range(20000, 29000)
_RANKS = ("GROUP_RANK", "NODE_RANK", "JOB_COMPLETION_INDEX", "RANK")
_COUNTS = ("GROUP_WORLD_SIZE", "NNODES", "WORLD_SIZE")
_RUN_IDS = ("TORCHELASTIC_RUN_ID", "SLURM_JOB_ID")


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def address(text: str) -> Address:
    match = re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w.-]{1,253}))(?:\s*:\s*(\d{1,5}))?", text.strip())
    if not match or not 0 < (port := int(match[3] or DEFAULT_PORT)) < 1 << 16:
        raise ValueError(f"{text!r} is not HOST:PORT")
    return Address(match[1] or match[2], port)


def port_for(run_id: str) -> int:
    return _JOB_PORTS[int.from_bytes(hashlib.sha256(run_id.encode()).digest()) % len(_JOB_PORTS)]


class Placement(NamedTuple):
    rank: int = 0
    node_count: int = 1
    rendezvous: Address | None = None
    names: list[str] | None = None
    run_id: str = ""
    listed: str = ""
    """What `--nodes` gave."""

    def fingerprint(self, simulated: bool) -> str:
        facts = (__version__, self.node_count, self.run_id, simulated, self.listed)
        return hashlib.sha256(repr(facts).encode()).hexdigest()

    def name_of(self, rank: int) -> str:
        return (
            self.names[rank] if self.names and len(self.names) == self.node_count else f"rank{rank}"
        )


def _number(environment: Mapping[str, str], *names: str) -> int | None:
    for name in names:
        if text := environment.get(name, "").strip():
            if not text.isdecimal():
                raise BadCommand(f"{name} is {text!r}, which is not a number")
            return int(text)
    return None


def _of_the_launcher(environment: Mapping[str, str]) -> Placement:
    """torchrun goes first, as it is often started by srun."""
    if _number(environment, "LOCAL_RANK", "SLURM_LOCALID"):
        raise BadCommand("start it once on each node, as with srun --ntasks-per-node=1")
    run_id = next(filter(None, map(environment.get, _RUN_IDS)), "")
    if (rank := _number(environment, *_RANKS)) is not None:
        host, port = environment.get("MASTER_ADDR"), _number(environment, "MASTER_PORT")
        taken = "TORCHELASTIC_RUN_ID" in environment  # by torchrun's own store
        rendezvous = Address(host, port + taken if port else DEFAULT_PORT) if host else None
        return Placement(rank, _number(environment, *_COUNTS) or 0, rendezvous, None, run_id)
    if listed := environment.get("SLURM_STEP_NODELIST"):
        names, run_id = hostlist.expand(listed), f"{run_id}.{environment.get('SLURM_STEP_ID')}"
        rendezvous = Address(names[0], port_for(run_id))
        rank = _number(environment, "SLURM_NODEID") or 0
        return Placement(rank, len(names), rendezvous, names, run_id)
    return Placement(-1, 0)


def place(given: Placement, own_name: str, environment: Mapping[str, str]) -> Placement:
    """In `given`, a rank of -1 and a count of 0 mean that they were not given."""
    found = _of_the_launcher(environment)
    if names := given.names:
        own = hostlist.match_names(names, [own_name])[0]
        if own not in names and given.rank < 0:
            raise BadCommand(f"this node, {own_name}, is not among --nodes: pass --node-rank")
        rank = names.index(own) if own in names else -1
        found = Placement(rank, len(names), Address(names[0], DEFAULT_PORT), names)
    rank = given.rank if given.rank >= 0 else found.rank
    count, rendezvous = given.node_count or found.node_count, given.rendezvous or found.rendezvous
    if not count and rank < 0 and not rendezvous:
        count = 1
    if count == 1:
        rank = max(rank, 0)
    elif not count or rank < 0 or not rendezvous:
        lacking = "--node-count" if not count else "--node-rank" if rank < 0 else "--rendezvous"
        raise BadCommand(f"{lacking} is needed, as no launcher's variable gives it")
    if not rank < count <= MAX_NODES:
        raise BadCommand(f"rank {rank} of {count} nodes is not possible (the most is {MAX_NODES})")
    # Nodes that are started apart, with a rendezvous of their own, may be in different jobs.
    run_id = given.run_id or ("" if given.rendezvous else found.run_id)
    return Placement(rank, count, rendezvous, found.names, run_id, hostlist.fold(given.names or ()))
