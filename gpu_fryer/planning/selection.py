"""Which GPUs a run is about, from CUDA_VISIBLE_DEVICES and --gpus. Pure."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gpu_fryer.errors import BadCommand
from gpu_fryer.records.events import Gpu


class Visible(NamedTuple):
    gpus: list[Gpu]
    card_of: list[int]
    """For each GPU, the place of its card."""
    unknown_entry: str | None


def named_by(entry: str, gpus: Sequence[Gpu]) -> list[Gpu]:
    """What a UUID, or the unambiguous start of one, stands for. A card's names its MIG slices."""
    prefix = entry.lower().removeprefix("gpu-")
    named: dict[str, list[Gpu]] = {}
    for gpu in gpus:
        for uuid in (gpu.uuid, gpu.mig_parent):
            if prefix and uuid and uuid.lower().startswith(prefix):
                named.setdefault(uuid, []).append(gpu)
    if not named and entry.lower().startswith(("gpu-", "mig-")):
        # It may be a card that the driver can no longer identify, which must not drop out unseen.
        return [gpu for gpu in gpus if gpu.uuid is None]
    return next(iter(named.values())) if len(named) == 1 else []


def visible(cards: Sequence[Sequence[Gpu]], variable: str | None) -> Visible:
    """Number the GPUs as CUDA would. Each card is given as itself, or as its MIG slices."""
    every = [gpu for card in cards for gpu in card]
    chosen, unknown = list(every) if variable is None else [], None
    for entry in (part.strip() for part in (variable or "").split(",")):
        if entry.isdecimal():
            named = cards[int(entry)] if int(entry) < len(cards) else []
        else:
            named = named_by(entry, every)
        if not named:  # CUDA ignores this entry and all that follow
            unknown = None if entry in ("", "-1") else entry  # those two are meant to end it
            break
        chosen += [gpu for gpu in named if gpu not in chosen]
    card_of = [next(i for i, card in enumerate(cards) if gpu in card) for gpu in chosen]
    return Visible([replace(gpu, index=i) for i, gpu in enumerate(chosen)], card_of, unknown)


def select(gpus: Sequence[Gpu], entries: Sequence[str] | None, some_missing: bool) -> list[Gpu]:
    if entries is None or not gpus or "all" in entries:
        return list(gpus)
    indices = set()
    for entry in entries:
        named = gpus[int(entry) : int(entry) + 1] if entry.isdecimal() else named_by(entry, gpus)
        if not named and not some_missing:
            raise BadCommand(
                f"--gpus {entry} does not name one of the visible GPUs (0 to {len(gpus) - 1})"
            )
        indices |= {gpu.index for gpu in named}
    return [gpus[index] for index in sorted(indices)]
