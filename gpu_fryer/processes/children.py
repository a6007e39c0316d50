"""The parent's side: starting child processes, reading their messages, and ending them."""

import asyncio
import os
import select
import signal
import socket
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import TypeVar

import msgspec

from gpu_fryer.errors import FindingError
from gpu_fryer.processes import STOP_SIGNALS, channel, signal_name
from gpu_fryer.processes.protocol import Failure, Hello, Message

# A process that is stuck in the driver outlasts SIGKILL, so no wait for one is unbounded.
EXIT_WAIT_S = 3.0
# Enough to hold an error along with the C++ backtrace that follows it.
_TAIL_BYTES = 1 << 15

M = TypeVar("M", bound=Message)


class ChildGone(Exception):
    """The child closed its channel."""


class Child:
    """A message channel to one process, the tail of its output, and its exit status."""

    def __init__(self, forked_by: "Child | None" = None) -> None:
        self.forked_by = forked_by
        self._loop = asyncio.get_running_loop()
        self.pid: int | None = None
        self.status: asyncio.Future[int] = self._loop.create_future()
        self.channel, far_channel = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self.channel.setblocking(False)
        self._output_fd, far_output = os.pipe()
        self.far_fds = (far_channel.detach(), far_output)
        self._tail = b""
        self._loop.add_reader(self._output_fd, self._read_output)

    def close_far_fds(self) -> None:
        for fd in self.far_fds:
            os.close(fd)

    def _read_output(self) -> None:
        if data := os.read(self._output_fd, 1 << 16):
            self._tail = (self._tail + data)[-_TAIL_BYTES:]
        else:
            self._loop.remove_reader(self._output_fd)
            os.close(self._output_fd)

    def send(self, message: Message) -> None:
        # A child that is gone or does not read shows up as such in receive().
        with suppress(OSError):
            self.channel.send(msgspec.json.encode(message))

    async def receive(self, timeout_s: float | None) -> Message:
        """The next message. Raises TimeoutError, ChildGone, or the child's FindingError."""
        async with asyncio.timeout(timeout_s):
            try:
                data = await self._loop.sock_recv(self.channel, channel.MAX_MESSAGE_BYTES)
            except ConnectionResetError:
                # It died with orders unread. Linux says so once, ahead of its last messages.
                data = await self._loop.sock_recv(self.channel, channel.MAX_MESSAGE_BYTES)
        if not data:
            raise ChildGone
        message = channel.DECODER.decode(data)
        if isinstance(message, Failure):
            raise FindingError(message.code, message.message)
        return message

    async def expect(self, kind: type[M], timeout_s: float | None) -> M:
        message = await self.receive(timeout_s)
        assert isinstance(message, kind), message
        return message

    def kill(self) -> None:
        # Until it is reaped, its PID cannot have passed to another process.
        if self.pid and not self.status.done():
            os.kill(self.pid, signal.SIGKILL)
        elif not self.pid:
            self.channel.shutdown(socket.SHUT_RDWR)  # it exits when it tries to say Hello

    async def wait_exit(self) -> "Child":
        """After ChildGone: the process whose end closed the channel, once it has its status."""
        dead = self if self.pid or not self.forked_by else self.forked_by
        await dead.exited()
        return dead

    async def exited(self) -> None:
        if self.pid:
            await asyncio.wait([self.status], timeout=EXIT_WAIT_S)

    async def end(self) -> None:
        self.kill()
        await self.exited()

    @property
    def exit_code(self) -> int | None:
        return self.status.result() if self.status.done() and self.status.result() >= 0 else None

    @property
    def signal(self) -> str | None:
        if not self.status.done() or self.status.result() >= 0:
            return None
        return signal_name(-self.status.result())

    @property
    def output(self) -> str:
        return self._tail.decode(errors="replace")

    def has_message(self) -> bool:
        return bool(select.select([self.channel], [], [], 0)[0])

    def exit_description(self) -> str:
        """How it ended and what it last wrote, to follow its name in a sentence."""
        if self.signal:
            text = f"was ended by {self.signal}"
        else:
            text = "vanished" if self.exit_code is None else f"exited with code {self.exit_code}"
        output = " ".join(self.output[-channel.MAX_TEXT_CHARS :].split())
        return f"{text}; its last output: {output}" if output else text


class ProcessTable:
    """Every process that the run has started and that has not been reaped."""

    def __init__(self) -> None:
        self.living: dict[int, Child] = {}
        self._unclaimed: dict[int, int] = {}
        channel.adopt_orphans()
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self._reap)

    def spawn(
        self, module: str, *arguments: str, environment: Mapping[str, str] = os.environ
    ) -> Child:
        child = Child()
        channel_fd, output = child.far_fds
        pid = os.posix_spawn(
            sys.executable,
            [sys.executable, "-P", "-m", module, str(os.getpid()), *arguments],
            environment,
            file_actions=[
                (os.POSIX_SPAWN_DUP2, output, 1),
                (os.POSIX_SPAWN_DUP2, output, 2),
                (os.POSIX_SPAWN_DUP2, channel_fd, channel.CHANNEL_FD),
            ],
            # Terminals and schedulers signal the whole job, and it is for the parent to act.
            setsigmask=STOP_SIGNALS,
        )
        child.close_far_fds()
        self.claim(child, pid)
        return child

    def claim(self, child: Child, pid: int) -> None:
        """Give a child its PID. A forked worker can die before its PID has been read."""
        child.pid = pid
        if pid in self._unclaimed:
            child.status.set_result(self._unclaimed.pop(pid))
        else:
            self.living[pid] = child

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = reaped[0], os.waitstatus_to_exitcode(reaped[1])
                if pid in self.living:
                    self.living.pop(pid).status.set_result(status)
                else:
                    self._unclaimed[pid] = status

    async def end_all(self) -> list[int]:
        """Kill them all, and return the PIDs of those that would not die."""
        await asyncio.gather(*(child.end() for child in self.living.values()))
        return list(self.living)


class ForkServerClient:
    def __init__(
        self, processes: ProcessTable, module: str, environment: Mapping[str, str] = os.environ
    ) -> None:
        self._processes, self._module, self._environment = processes, module, environment
        self._server: Child | None = None

    def start(self) -> Child:
        """The server, which is started if it is not running."""
        if not self._server or self._server.status.done():
            self._server = self._processes.spawn(
                "gpu_fryer.processes.fork_server", self._module, environment=self._environment
            )
        return self._server

    def fork(self) -> Child:
        """Ask for a child. This does not wait: wait_started() does."""
        server = self.start()
        child = Child(forked_by=server)
        # If the server has just died, the child's channel closes unanswered.
        with suppress(OSError):
            socket.send_fds(server.channel, [b"fork"], child.far_fds)
        child.close_far_fds()
        return child

    async def wait_started(self, child: Child, timeout_s: float) -> int:
        pid = (await child.expect(Hello, timeout_s)).pid
        self._processes.claim(child, pid)
        return pid
