"""Each GPU's last verdict and standing faults, and the cards that each host had."""

import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import get_args

import msgspec
from msgspec.structs import replace

from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import Gpu, Incident, LastBurn, Obstacle, StandingFault, Status
from gpu_fryer.records.node_events import Part
from gpu_fryer.state.store import Damaged, Store
from gpu_fryer.verdict.standing_faults import Outcome, Standing, after, completed

Listed = Mapping[str, str | None]
"""The PCI address of each card that the driver lists, by UUID."""


class Entry(msgspec.Struct, kw_only=True):
    schema: int = 1
    status: Status
    at: datetime
    covered: list[str]
    record: str | None
    faults: list[StandingFault]
    bit_error_runs: list[str] = []
    obstacle: Obstacle | None = None
    run: str | None = None
    burns: int = 0
    counted_from: str | None = None
    damaged: str | None = None
    """Where an earlier entry is kept that could not be read, and that may have held faults."""
    counters: dict[str, int] = {}


class Cards(msgspec.Struct, kw_only=True):
    """The cards that a host's driver listed at its last burn, and failed ones that are missing."""

    schema: int = 1
    uuids: list[str]
    addresses: dict[str, str | None] = {}


def _blank(damaged: str | None) -> Entry:
    at = datetime.now(UTC)
    return Entry(status="inconclusive", at=at, covered=[], record=None, faults=[], damaged=damaged)


def _faults(entry: Entry, uuid: str) -> list[StandingFault]:
    """Up to release 2.1.0, a MIG slice's faults were kept in its own entry."""
    faults = list(map(completed, entry.faults))
    return [replace(f, slice_uuid=uuid) for f in faults] if uuid.startswith("MIG-") else faults


class LastBurns:
    def __init__(self, store: Store, host: str) -> None:
        self._store = store
        self._cards_name = f"host-{host}"  # nodes often share a home directory

    def enter(
        self, gpu: Gpu, outcome: Outcome, record: str | None, counters: dict[str, int]
    ) -> None:
        """A slice's faults are its card's, so that they outlast the slice."""

        def change(uuid: str, outcome: Outcome, old: Entry | None, damaged: str | None) -> Entry:
            old = old or _blank(damaged)
            standing = after(Standing(_faults(old, uuid), old.bit_error_runs), outcome)
            settled = outcome.status != "inconclusive"
            return Entry(
                status="unhealthy" if standing.faults else outcome.status,
                at=datetime.now(UTC),
                covered=[name for name in outcome.scope.tested if name not in get_args(Part)],
                record=record,
                faults=standing.faults,
                bit_error_runs=standing.bit_error_runs,
                obstacle=outcome.obstacle or (None if settled else old.obstacle),
                run=outcome.run,
                burns=old.burns + (old.run != outcome.run),
                counted_from=old.counted_from or outcome.run,
                damaged=old.damaged,
                counters=old.counters | counters,
            )

        card = gpu.mig_parent or gpu.uuid or ""
        self._store.update(card, Entry, partial(change, card, outcome))
        if gpu.mig_parent and gpu.uuid:
            self._store.update(
                gpu.uuid, Entry, partial(change, gpu.uuid, outcome._replace(faults=[]))
            )

    def clear(
        self,
        uuid: str,
        only_the_nodes: bool,
        remember_bit_errors: bool,
        before_writing: Callable[[list[str]], None],
    ) -> list[str]:
        """Returns the codes of what stood. `before_writing` gets them first."""
        codes: list[str] = []

        def cleared(old: Entry) -> Entry:
            if only_the_nodes:
                return replace(old, faults=[fault for fault in old.faults if not fault.of_the_node])
            runs = Standing(_faults(old, uuid), old.bit_error_runs).all_bit_error_runs
            kept_runs = runs if remember_bit_errors else []
            return replace(old, faults=[], bit_error_runs=kept_runs, obstacle=None, damaged=None)

        def change(old: Entry | None, damaged: str | None) -> Entry:
            new = cleared(old := old or _blank(damaged))
            codes.extend(dict.fromkeys(f.code for f in old.faults if f not in new.faults))
            codes.extend([Code.LAST_BURN_INCOMPLETE.value] * (old.obstacle != new.obstacle))
            codes.extend([Code.LAST_BURN_UNREADABLE.value] * (old.damaged != new.damaged))
            before_writing(codes)
            return new

        with suppress(Damaged):  # a user with no right to write can still find nothing to clear
            if not (entry := self._store.read(uuid, Entry)) or cleared(entry) == entry:
                return []
        self._store.update(uuid, Entry, change)
        return codes

    def last_burns(self, gpus: Sequence[Gpu]) -> Iterator[LastBurn | Incident]:
        for gpu in gpus:
            try:
                read = {u: self._store.read(u, Entry) for u in (gpu.uuid, gpu.mig_parent) if u}
            except OSError as error:
                yield Incident(gpu.index, Code.LAST_BURN_UNREADABLE, str(error))
                continue
            if not (entries := [entry for entry in read.values() if entry]):
                continue
            for entry in entries:
                if entry.damaged:
                    what = f"an earlier entry was damaged, and is kept as {entry.damaged}"
                    yield Incident(gpu.index, Code.LAST_BURN_UNREADABLE, what)
            last, card = entries[0], entries[-1]
            faults = [f for uuid, entry in read.items() if entry for f in _faults(entry, uuid)]
            others = {other.uuid for other in gpus if other.uuid and other is not gpu}
            yield LastBurn(
                gpu.index,
                last.status,
                max(round(time.time() - last.at.timestamp()), 0),
                last.covered,
                last.record,
                [fault for fault in faults if fault.slice_uuid not in others],
                card.bit_error_runs,
                last.obstacle,
                card.burns,
                card.counted_from,
                read_only=not os.access(self._store.directory, os.W_OK),
                counters=card.counters,
            )

    def _missing(self, before: Cards | None, listed: Listed) -> dict[str, StandingFault | None]:
        """Each card that is no longer listed, with its first fault unless it has been replaced."""
        missing: dict[str, StandingFault | None] = {}
        for uuid in before.uuids if before else []:
            if before and uuid not in listed:
                address, entry = before.addresses.get(uuid), self._store.read(uuid, Entry)
                replaced = any(
                    other not in before.uuids and address in (None, its_address)
                    for other, its_address in listed.items()
                )
                missing[uuid] = entry.faults[0] if entry and entry.faults and not replaced else None
        return missing

    def unidentified(self, identified: Collection[str | None]) -> list[str]:
        """The cards of the last burn that are not among these."""
        before = self._store.read(self._cards_name, Cards)
        return [uuid for uuid in (before.uuids if before else []) if uuid not in identified]

    def missing_with_faults(self, listed: Listed) -> list[str]:
        missing = self._missing(self._store.read(self._cards_name, Cards), listed)
        return [uuid for uuid, fault in missing.items() if fault]

    def gone(self, listed: Listed, with_faults: bool) -> Iterator[Incident]:
        try:
            missing = self._missing(self._store.read(self._cards_name, Cards), listed)
        except OSError as error:
            if with_faults:
                yield Incident(None, Code.LAST_BURN_UNREADABLE, str(error))
            return
        for uuid, fault in missing.items():
            if fault and with_faults:
                what = f"{fault.code}: GPU-{uuid} failed a burn here ({fault.run}), and is missing"
                yield Incident(None, Code.FAILED_EARLIER, what)
            else:
                what = f"GPU-{uuid} was here at the last burn, and is not now"
                yield Incident(None, Code.GPU_GONE, what)

    def enter_cards(self, listed: Listed) -> None:
        def change(before: Cards | None, damaged: str | None) -> Cards:
            failed = [uuid for uuid, fault in self._missing(before, listed).items() if fault]
            addresses = {uuid: before.addresses.get(uuid) for uuid in failed if before}
            return Cards(uuids=[*listed, *failed], addresses={**listed, **addresses})

        self._store.update(self._cards_name, Cards, change)
