"""A child's channel to the parent. The child also dies when the parent dies."""

import ctypes
import os
import select
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import msgspec

from gpu_fryer.errors import as_finding_error
from gpu_fryer.processes.protocol import Failure, Message

CHANNEL_FD = 3
MAX_MESSAGE_BYTES = 1 << 16
MAX_TEXT_CHARS = 1000
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36

M = TypeVar("M", bound=Message)
DECODER: "msgspec.json.Decoder[Message]" = msgspec.json.Decoder(Message)


def _prctl(option: int, value: int) -> None:
    arguments = (ctypes.c_ulong(each) for each in (value, 0, 0, 0))
    if ctypes.CDLL(None, use_errno=True).prctl(option, *arguments):
        raise OSError(ctypes.get_errno(), f"prctl({option}) failed")


def adopt_orphans() -> None:
    """Make this process the parent of any descendant whose own parent exits."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent(parent_pid: int) -> None:
    """The kernel sees to this even for a child that is stopped, or stuck in a driver call."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent_pid:
        os._exit(1)


class ParentChannel:
    def __init__(self, fd: int = CHANNEL_FD) -> None:
        die_with_parent(int(sys.argv[1]))  # the supervisor gives every child its PID
        self.socket = socket.socket(fileno=fd)

    def send(self, message: Message) -> None:
        self.socket.send(msgspec.json.encode(message))

    def has_message(self, timeout_s: float = 0) -> bool:
        return bool(select.select([self.socket], [], [], timeout_s)[0])

    def receive(self) -> Message:
        if data := self.socket.recv(MAX_MESSAGE_BYTES):
            return DECODER.decode(data)
        os._exit(0)

    def expect(self, kind: type[M]) -> M:
        message = self.receive()
        assert isinstance(message, kind), message
        return message

    @contextmanager
    def reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            error = as_finding_error(error)
            self.send(Failure(error.code, str(error)[:MAX_TEXT_CHARS]))
