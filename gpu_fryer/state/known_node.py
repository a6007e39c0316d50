"""What runs have stored about the node itself."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import Incident, KnownNode, Run
from gpu_fryer.records.node_events import sysfs_address
from gpu_fryer.state.last_burns import Listed
from gpu_fryer.state.store import Damaged, Store

PREFIX = "node-"
_POINTER_PREFIX = "place-"


class NodeEntry(msgspec.Struct, kw_only=True):
    schema: int = 1
    known: KnownNode
    damaged: str | None = None
    """Where an earlier entry is kept that could not be read."""


class Place(msgspec.Struct, kw_only=True):
    """The name of the entry of the node that a card was last seen in."""

    schema: int = 1
    node: str


class NodeState:
    """The entry goes by the host's name. But fresh nodes often share one, and a container may have
    a new one each time, so the cards confirm it or lead to another."""

    def __init__(self, store: Store, run: Run, listed: Listed | None) -> None:
        self._store, self._machine_id = store, run.machine_id
        self._cards = {sysfs_address(address): uuid for uuid, address in (listed or {}).items()}
        # All simulated nodes have the same cards, and those of a test cluster the same host.
        alike = run.simulated and "--nvml-lib-path" not in run.node_options
        self.name = (
            PREFIX + (run.slurm_node or run.host) if alike else self._find(PREFIX + run.host)
        )

    def _find(self, by_host: str) -> str:
        try:
            entry = self._store.read(by_host, NodeEntry)
        except Damaged:
            return by_host
        if entry and not self._is_another_machine(entry.known):
            return by_host
        places = Counter[str]()
        for uuid in self._cards.values():
            with suppress(Damaged):
                if place := self._store.read(_POINTER_PREFIX + uuid, Place):
                    places[place.node] += 1
        for name, count in places.most_common(1):
            if 2 * count > len(self._cards):
                return name
        return f"{by_host}-{min(self._cards.values())}" if entry else by_host

    def _is_another_machine(self, known: KnownNode) -> bool:
        """Whether it has none of our cards, and another card in the place of one."""
        if self._machine_id and self._machine_id == known.machine_id:
            return False
        return set(known.cards.values()).isdisjoint(self._cards.values()) and any(
            address in known.cards for address in self._cards
        )

    def events(self) -> Iterator[KnownNode | Incident]:
        if entry := self._store.read(self.name, NodeEntry):
            yield replace(entry.known, read_only=not os.access(self._store.directory, os.W_OK))
            if entry.damaged:
                what = f"the node's entry was damaged, and is kept as {entry.damaged}"
                yield Incident(None, Code.LAST_BURN_UNREADABLE, f"{what}: clear needs --node")

    def is_damaged(self) -> bool:
        try:
            return bool((entry := self._store.read(self.name, NodeEntry)) and entry.damaged)
        except Damaged:
            return True

    def update(self, change: Callable[[NodeEntry], NodeEntry]) -> None:
        """It writes only if something changes."""
        with suppress(Damaged):
            old = self._store.read(self.name, NodeEntry) or NodeEntry(known=KnownNode())
            if change(old) == old:
                return
        self._store.update(
            self.name,
            NodeEntry,
            lambda old, damaged: change(old or NodeEntry(known=KnownNode(), damaged=damaged)),
        )
        for uuid in self._cards.values():
            with suppress(Damaged):
                if self._store.read(_POINTER_PREFIX + uuid, Place) == Place(node=self.name):
                    continue
            self._store.update(_POINTER_PREFIX + uuid, Place, lambda *_: Place(node=self.name))
