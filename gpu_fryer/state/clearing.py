"""An operator's clearing of standing faults."""

import math
import os
import pwd
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from gpu_fryer.checks import node_kernel_log, node_pci, node_rdma
from gpu_fryer.errors import BadCommand
from gpu_fryer.evidence.run import Evidence
from gpu_fryer.planning import selection
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import Run
from gpu_fryer.records.node_events import KernelError
from gpu_fryer.state.history import Clearing, History
from gpu_fryer.state.known_node import NodeEntry, NodeState
from gpu_fryer.state.last_burns import LastBurns
from gpu_fryer.state.store import Store
from gpu_fryer.verdict.node_faults import without_errors


class Target(NamedTuple):
    uuid: str
    gpu_idx: int | None = None
    only_the_nodes: bool = False
    """Whether only the faults that it shares with the whole node are meant."""


def gpu_targets(entries: Sequence[str], evidence: Evidence, store: Store) -> Iterator[Target]:
    """A UUID may also be that of a card which is no longer in the node."""
    gpus = [gpu.info for gpu in evidence.gpus.values()]
    for entry in entries:
        if entry == "all":
            named = gpus
        elif entry.isdecimal():
            named = gpus[int(entry) : int(entry) + 1]
        else:
            named = [info for info in selection.named_by(entry, gpus) if info.uuid]
            prefix = entry.removeprefix("gpu-")
            stored = [uuid for uuid in store.names("") if uuid.lower().startswith(prefix)]
            if not named and len(stored) == 1:
                yield Target(stored[0])
                continue
        if not named or not all(info.uuid for info in named):
            raise BadCommand(
                f"{entry} does not name a GPU that the driver can identify, or one in "
                f"{store.directory}. gpu-fryer history lists their UUIDs"
            )
        for info in named:
            yield from (Target(uuid, info.index) for uuid in (info.uuid, info.mig_parent) if uuid)


class Clearer:
    """Each method returns the codes of what stood. Nothing is cleared unless the history says so
    first."""

    def __init__(
        self, store: Store, evidence: Evidence, reason: str, passed: Run | None = None
    ) -> None:
        """The evidence is that of `status`. With a burn that `passed` in place of an operator's
        word, bit errors still count should another run find some, hardware that is missing is not
        forgotten, and the kernel's errors since that burn began stay."""
        assert evidence.run
        self._evidence, self._reason, self._passed = evidence, reason, passed
        self._last_burns, self._history = LastBurns(store, evidence.run.host), History(store)
        self._node = NodeState(store, evidence.run, evidence.cards)
        until_s = (passed.uptime_s or 0) + 1 if passed else math.inf
        errors = node_kernel_log.uncleared(evidence)
        self._errors = [error for error in errors if error.uptime_us < until_s * 1e6]

    def node_targets(self) -> Iterator[Target]:
        """The faults that stand against all its GPUs, and those of its cards that are missing."""
        if (cards := self._evidence.cards) is not None:
            yield from (Target(uuid, only_the_nodes=True) for uuid in cards)
            yield from map(Target, self._last_burns.missing_with_faults(cards))

    def gpu(self, target: Target) -> list[str]:
        enter = partial(self._enter, target.uuid)
        codes = self._last_burns.clear(
            target.uuid, target.only_the_nodes, bool(self._passed), enter
        )
        address = None if target.gpu_idx is None else self._evidence.gpus[target.gpu_idx].address
        if errors := self._take_errors(lambda error: error.address == address):
            enter(more := _codes(errors))
            self._node.update(lambda old: replace(old, known=without_errors(old.known, errors)))
            codes += more
        return codes

    def node(self) -> list[str]:
        node, listed = self._evidence.node, self._evidence.listed_addresses
        errors = self._take_errors(lambda error: error.address not in listed)
        codes = [*dict.fromkeys(fault.code for fault in node.known.faults), *_codes(errors)]
        now: dict[str, object] = {}
        if not self._passed:
            rules = (node_pci.left_the_bus, node_rdma.links, node_rdma.missing)
            before = {each.code for rule in rules for each in rule(self._evidence)}
            now = self._hardware_as_it_is()
            node.known = replace(known := node.known, **now)
            left = {each.code for rule in rules for each in rule(self._evidence)}
            codes += sorted(code.value for code in before - left)
            node.known = known
        if self._node.is_damaged():
            codes.append(Code.LAST_BURN_UNREADABLE.value)

        def cleared(old: NodeEntry) -> NodeEntry:
            return NodeEntry(known=without_errors(replace(old.known, faults=[], **now), errors))

        if codes:
            self._enter(self._node.name, codes)
            self._node.update(cleared)
        return codes

    def _hardware_as_it_is(self) -> dict[str, object]:
        """Fields of KnownNode, for the parts that could be read."""
        node, fields = self._evidence.node, dict[str, object]()
        if node.has_read("PCI bus"):
            fields["gpus_on_bus"] = node.gpus_on_bus
        if "RDMA ports" in node.parts and node.parts["RDMA ports"].outcome in ("read", "absent"):
            ports = node_rdma.judged_ports(self._evidence)
            fields["active_ports"] = {port.name: port.gbps or 0 for port in ports if port.active}
            fields["unused_ports"] = [port.name for port in ports if port.state == "DOWN"]
        return fields

    def _take_errors(self, wanted: Callable[[KernelError], bool]) -> list[KernelError]:
        taken = list(filter(wanted, self._errors))
        self._errors = [error for error in self._errors if error not in taken]
        return taken

    def _enter(self, name: str, codes: list[str]) -> None:
        at = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        clearing = Clearing(at=at, user=user_name(), reason=self._reason, codes=codes)
        self._history.enter_clearing(name, clearing)


def _codes(errors: list[KernelError]) -> list[str]:
    return sorted({(Code.EARLIER_XID if e.fatal else Code.MINOR_XID).value for e in errors})


def user_name() -> str:
    with suppress(KeyError):  # a container's user may have no name
        return os.environ.get("SUDO_USER") or pwd.getpwuid(os.getuid()).pw_name
    return str(os.getuid())
