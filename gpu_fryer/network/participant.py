"""What every node does: it joins rank 0, and runs the tasks that it is given."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Protocol

from gpu_fryer.errors import FindingError
from gpu_fryer.network import limits
from gpu_fryer.network.messages import (
    MAX_LINE_BYTES,
    Connection,
    Disconnected,
    GiveUp,
    Go,
    Goodbye,
    GroupKey,
    Join,
    NetworkMessage,
    Prepared,
    RailsFound,
    Refused,
    Reported,
    Round,
    Welcome,
)
from gpu_fryer.network.pairing import MAX_TURNS
from gpu_fryer.network.placement import Address
from gpu_fryer.records.codes import Code
from gpu_fryer.records.network_events import MAX_RAILS, NetworkEvent

_RETRY_S, _CONNECT_S = 0.25, 5.0
_MAX_EVENTS = (MAX_TURNS + 2) * MAX_RAILS
# More than all the rounds can take, if every step uses its whole deadline.
_LONGEST_S = (MAX_TURNS + 3) * (
    limits.START_S + limits.transfer_limit_s(True, False) + 2 * limits.SPARE_S
)


class Tester(Protocol):
    async def find_rails(self, local_address: str | None) -> RailsFound:
        """The address is the one that this node has towards the others."""

    async def prepare(self, order: Round, send: Callable[[NetworkMessage], None]) -> Prepared: ...

    async def run(self) -> Reported: ...

    def take(self, message: GroupKey | GiveUp) -> None: ...


async def connect(to: Address | socket.socket, timeout_s: float) -> Connection:
    """Rank 0 may start later than this node, and its name may not resolve until then."""
    if isinstance(to, socket.socket):
        return Connection(*await asyncio.open_connection(sock=to, limit=MAX_LINE_BYTES))
    why = "no answer"
    try:
        async with asyncio.timeout(timeout_s):
            while True:
                try:
                    async with asyncio.timeout(_CONNECT_S):
                        return Connection(*await asyncio.open_connection(*to, limit=MAX_LINE_BYTES))
                except (OSError, UnicodeError) as error:
                    why = str(error) or why
                    await asyncio.sleep(_RETRY_S)
    except TimeoutError:
        message = f"rank 0 was not reached at {to} within {timeout_s:g} s: {why}"
        raise FindingError(Code.NETWORK_INCOMPLETE, message) from None


async def take_part(
    connection: Connection,
    join: Join,
    tester: Tester,
    emit: Callable[[NetworkEvent], None],
    join_s: float,
) -> None:
    """Raises FindingError if the test stops before its end."""
    connection.send(join)
    connection.keep_beating()
    try:
        async with asyncio.timeout(join_s + _LONGEST_S), asyncio.TaskGroup() as tasks:
            await _follow(connection, tester, emit, tasks)
    except* (Disconnected, TimeoutError) as errors:
        why = str(errors.exceptions[0]) or "did not end the test in time"
        raise FindingError(Code.NETWORK_INCOMPLETE, f"rank 0 {why}") from None
    finally:
        connection.close()


async def _follow(
    connection: Connection,
    tester: Tester,
    emit: Callable[[NetworkEvent], None],
    tasks: asyncio.TaskGroup,
) -> None:
    working: asyncio.Task[None] | None = None

    def answer(work: Callable[[], Awaitable[NetworkMessage]]) -> None:
        async def send() -> None:
            connection.send(await work())

        nonlocal working
        if working and not working.done():
            raise Disconnected("gave an order before the last one was done")
        working = tasks.create_task(send())

    events = 0
    while not isinstance(message := await connection.receive(), Goodbye):
        match message:
            case Refused(reason):
                raise Disconnected(f"refused this node: {reason}")
            case Welcome(of_rank_0):
                answer(partial(tester.find_rails, connection.local_address or of_rank_0))
            case Round():
                answer(partial(tester.prepare, message, connection.send))
            case Go():
                answer(tester.run)
            case GroupKey() | GiveUp():
                tester.take(message)
            case _ if isinstance(message, NetworkEvent) and (events := events + 1) <= _MAX_EVENTS:
                emit(message)
            case _:
                raise Disconnected("sent a message that does not belong here")
