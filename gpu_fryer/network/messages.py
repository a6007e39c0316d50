"""What the nodes and rank 0 say to each other: JSON lines, each of a known type and bounded size.

Join -> Refused, or Welcome -> RailsFound. Then in each round: Round -> Prepared; Go -> Reported.
"""

import asyncio
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from gpu_fryer.records.base import Tagged
from gpu_fryer.records.network_events import (
    MAX_RAILS,
    Name,
    NetworkEvent,
    Rail,
    Text,
    Transfer,
)

MAX_LINE_BYTES = 1 << 17
SILENCE_S = 15.0
_BEAT_S = 2.0
_MAX_UNSENT_BYTES = 1 << 24

Count = Annotated[int, Meta(ge=0, le=1 << 32)]


class Join(Tagged):
    run: Name
    """All that the nodes of one run have in common, as a hash."""
    rank: Count
    name: Name


class Refused(Tagged):
    reason: Text


class Welcome(Tagged):
    local_address: Name | None
    """For rank 0: the address at which another node has reached it."""


class RailsFound(Tagged):
    rails: Annotated[list[Rail], Meta(max_length=MAX_RAILS)]
    ranks: Annotated[int, Meta(ge=0, le=MAX_RAILS)]
    """How many it adds to the last all-reduce."""


class Task(Struct):
    """One rank of an all-reduce."""

    group: Count
    rank: Count
    ranks: Count
    place: Count
    """That of its rail in the node's list, or with `all_rails`, that of its GPU."""
    all_rails: bool
    rdma: bool
    """Whether all the group's ranks use RDMA, which decides how much each step sends."""


class Round(Tagged):
    tasks: Annotated[list[Task], Meta(max_length=MAX_RAILS)]
    seed: Count


class Prepared(Tagged):
    pass


class Go(Tagged):
    pass


class GroupKey(Tagged):
    """A key of torch's store, which rank 0 passes on to all the nodes of the group."""

    group: Count
    key: Name
    value: Annotated[bytes, Meta(max_length=1 << 15)]


class GiveUp(Tagged):
    """A rank of this group has failed, so the others need not wait for it."""

    group: Count


class Reported(Tagged):
    transfers: Annotated[list[Transfer], Meta(max_length=MAX_RAILS)]
    """In the order of the round's tasks."""


class Goodbye(Tagged):
    pass


class Beat(Tagged):
    pass


NetworkMessage = (
    Join
    | Refused
    | Welcome
    | RailsFound
    | Round
    | Prepared
    | Go
    | GroupKey
    | GiveUp
    | Reported
    | Goodbye
    | Beat
    | NetworkEvent
)
_DECODER: "msgspec.json.Decoder[NetworkMessage]" = msgspec.json.Decoder(NetworkMessage)


class Disconnected(Exception):
    """Its text follows the other side's name in a sentence."""


class Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._beats: asyncio.TimerHandle | None = None

    @property
    def local_address(self) -> str | None:
        """Rank 0's connection to itself has none. Data within one host goes through loopback."""
        own, far = map(self._writer.get_extra_info, ("sockname", "peername"))
        if not isinstance(own, tuple):
            return None
        return "127.0.0.1" if far and far[0] == own[0] else str(own[0])

    def keep_beating(self) -> None:
        self.send(Beat())
        self._beats = asyncio.get_running_loop().call_later(_BEAT_S, self.keep_beating)

    def send(self, message: NetworkMessage) -> None:
        """A side that does not read shows up as such in receive()."""
        transport = self._writer.transport
        if transport.get_write_buffer_size() > _MAX_UNSENT_BYTES:
            transport.abort()
        if not transport.is_closing():
            self._writer.write(msgspec.json.encode(message) + b"\n")

    async def receive(self) -> NetworkMessage:
        try:
            while True:
                async with asyncio.timeout(SILENCE_S):
                    line = await self._reader.readuntil()
                if not isinstance(message := _DECODER.decode(line), Beat):
                    return message
        except TimeoutError:
            raise Disconnected(f"was silent for {SILENCE_S:g} s") from None
        except (OSError, EOFError):
            raise Disconnected("closed the connection") from None
        except (asyncio.LimitOverrunError, msgspec.DecodeError, ValueError, RecursionError):
            raise Disconnected("sent something that is not a message of gpu-fryer") from None

    def close(self) -> None:
        if self._beats:
            self._beats.cancel()
        self._writer.close()
