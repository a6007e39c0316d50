"""An operator's clearing of earlier faults."""

import os
import pwd
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from gpu_fryer.errors import BadCommand
from gpu_fryer.evidence.run import Evidence
from gpu_fryer.planning import selection
from gpu_fryer.state.history import Clearing, History
from gpu_fryer.state.last_burns import LastBurns
from gpu_fryer.state.store import Store


class Target(NamedTuple):
    uuid: str
    gpu_idx: int | None = None
    only_the_nodes: bool = False
    """Whether only the faults that it shares with the whole node are meant."""
    remembers_bit_errors: bool = False
    """Whether its bit errors still count, should another run find some."""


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


def node_targets(evidence: Evidence, last_burns: LastBurns) -> Iterator[Target]:
    """The faults that stand against all its GPUs, and those of its cards that are missing."""
    if evidence.cards is not None:
        yield from (Target(uuid, only_the_nodes=True) for uuid in evidence.cards)
        yield from map(Target, last_burns.missing_with_faults(evidence.cards))


def clear(target: Target, reason: str, last_burns: LastBurns, history: History) -> list[str]:
    """Returns the codes of what stood. Nothing is cleared unless the history says so first."""

    def enter(codes: list[str]) -> None:
        at = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        history.enter_clearing(
            target.uuid, Clearing(at=at, user=user_name(), reason=reason, codes=codes)
        )

    return last_burns.clear(target.uuid, target.only_the_nodes, target.remembers_bit_errors, enter)


def user_name() -> str:
    with suppress(KeyError):  # a container's user may have no name
        return os.environ.get("SUDO_USER") or pwd.getpwuid(os.getuid()).pw_name
    return str(os.getuid())
