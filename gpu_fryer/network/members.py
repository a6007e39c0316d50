"""Rank 0's side of the connections: who has joined, and passing keys on within each group."""

import asyncio
import ipaddress
import resource
import socket
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import TypeVar

from gpu_fryer.network.messages import (
    MAX_LINE_BYTES,
    SILENCE_S,
    Connection,
    Disconnected,
    GiveUp,
    Goodbye,
    GroupKey,
    Join,
    NetworkMessage,
    Refused,
    Task,
)
from gpu_fryer.network.placement import Placement

M = TypeVar("M", bound=NetworkMessage)

# torch sets a few for each rank.
_MAX_KEYS_PER_TASK = 16
_MAX_STRANGERS = 256
_GOODBYE_S = 3.0


class Member:
    def __init__(self, join: Join, connection: Connection) -> None:
        self.rank, self.name, self.connection = join.rank, join.name, connection
        self.answers: asyncio.Queue[NetworkMessage | None] = asyncio.Queue()
        self.groups: set[int] = set()
        self.keys_left = 0
        self.lost = False


class Members:
    def __init__(self, placement: Placement, fingerprint: str) -> None:
        self._placement, self._fingerprint = placement, fingerprint
        self.joined: dict[int, Member] = {}
        self.local_address: str | None = None
        self._groups: defaultdict[int, set[Member]] = defaultdict(set)
        self._server: asyncio.Server | None = None
        self._closed = asyncio.Event()
        self._strangers: dict[Connection, None] = {}
        self._readers: set[asyncio.Task[None]] = set()

    @property
    def present(self) -> list[Member]:
        return [member for _, member in sorted(self.joined.items()) if not member.lost]

    async def listen(self) -> socket.socket:
        """Returns the socket for rank 0's own node. Raises OSError."""
        if self._placement.node_count > 1 and (rendezvous := self._placement.rendezvous):
            most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
            host = None  # all addresses, as a host may know its own name only as a loopback one
            with suppress(ValueError):
                host = str(ipaddress.ip_address(rendezvous.host))
            self._server = await asyncio.start_server(
                self._accept, host, rendezvous.port, limit=MAX_LINE_BYTES, backlog=4096
            )
        ours, theirs = socket.socketpair()
        self._accept(*await asyncio.open_connection(sock=ours, limit=MAX_LINE_BYTES))
        return theirs

    async def wait_for_all(self, timeout_s: float) -> None:
        """The port is closed afterwards."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._closed.wait(), timeout_s)
        self._closed.set()
        if self._server:
            self._server.close()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._strangers[connection := Connection(reader, writer)] = None
        # A node says who it is at once, so the one that has waited longest is no node.
        if len(self._strangers) > self._placement.node_count + _MAX_STRANGERS:
            self._strangers.pop(oldest := next(iter(self._strangers)))
            oldest.close()
        self._readers.add(task := asyncio.create_task(self._serve(connection)))
        task.add_done_callback(self._readers.discard)

    async def _serve(self, connection: Connection) -> None:
        join = None
        with suppress(Disconnected, TimeoutError):
            join = await asyncio.wait_for(connection.receive(), SILENCE_S)
        self._strangers.pop(connection, None)
        if isinstance(join, Join) and (reason := self._refusal(join, connection)):
            connection.send(Refused(reason))
        elif isinstance(join, Join):
            self.joined[join.rank] = member = Member(join, connection)
            self.local_address = self.local_address or connection.local_address
            connection.keep_beating()
            if len(self.joined) == self._placement.node_count:
                self._closed.set()
            with suppress(Disconnected):
                while self._take(member, await connection.receive()):
                    pass
            self.drop(member)
        connection.close()

    def _refusal(self, join: Join, connection: Connection) -> str | None:
        if join.run != self._fingerprint or join.rank >= self._placement.node_count:
            return "it is in another run: the run's id, the node count or the version differs"
        if join.rank in self.joined or (not join.rank and connection.local_address):
            return f"another node has rank {join.rank}"
        return "the test has begun without this node" if self._closed.is_set() else None

    def _take(self, member: Member, message: NetworkMessage) -> bool:
        """Returns False if no node would have sent that."""
        if isinstance(message, GroupKey | GiveUp):
            member.keys_left -= 1
            if message.group in member.groups:
                self._tell_group(message)
            return member.keys_left >= 0
        member.answers.put_nowait(message)
        return member.answers.qsize() == 1

    def _tell_group(self, message: GroupKey | GiveUp) -> None:
        for member in self._groups[message.group]:
            member.connection.send(message)
        if isinstance(message, GiveUp):  # once is enough
            del self._groups[message.group]

    def drop(self, member: Member) -> None:
        member.lost = True
        member.answers.put_nowait(None)
        member.connection.close()
        for group in member.groups:
            self._tell_group(GiveUp(group))
        if not self._closed.is_set():  # it may be started again
            self.joined.pop(member.rank)

    def form_groups(self, tasks: Mapping[Member, list[Task]]) -> None:
        self._groups.clear()
        for member in self.joined.values():
            its_tasks = tasks.get(member, [])
            member.groups = {task.group for task in its_tasks}
            member.keys_left += _MAX_KEYS_PER_TASK * len(its_tasks)
            for group in member.groups:
                self._groups[group].add(member)

    async def answers(
        self, members: Iterable[Member], kind: type[M], timeout_s: float
    ) -> dict[Member, M]:
        """A node that gives none in time is dropped."""
        found: dict[Member, M] = {}

        async def wait(member: Member) -> None:
            with suppress(TimeoutError):
                if isinstance(
                    answer := await asyncio.wait_for(member.answers.get(), timeout_s), kind
                ):
                    found[member] = answer
                    return
            self.drop(member)

        await asyncio.gather(*(wait(member) for member in members if not member.lost))
        return found

    async def say_goodbye(self) -> None:
        """The nodes close first, so that none loses what it has not read yet."""
        self._groups.clear()
        for member in self.present:
            member.connection.send(Goodbye())
        for connection in self._strangers:
            connection.close()
        if self._readers:
            await asyncio.wait(self._readers, timeout=_GOODBYE_S)
