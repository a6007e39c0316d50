"""The process that imports a module once, and forks a child to run its serve() on each request.

The children share its pages, and a restart costs no import. They are forked twice so that the
supervisor adopts them: it then sees their exit status itself, and they survive this process.
"""

import gc
import importlib
import os
import socket
import sys
import time
from collections.abc import Callable
from typing import NoReturn

from gpu_fryer.processes.channel import ParentChannel
from gpu_fryer.processes.protocol import Hello


def _run_child(channel_fd: int, output_fd: int, serve: Callable[[ParentChannel], None]) -> NoReturn:
    try:
        os.dup2(output_fd, 1)
        os.dup2(output_fd, 2)
        intermediate = os.getpid()
        if os.fork():
            os._exit(0)
        while os.getppid() == intermediate:
            time.sleep(0.001)
        channel = ParentChannel(channel_fd)
        channel.send(Hello(os.getpid()))
        with channel.reporting_failure():
            serve(channel)
    finally:
        os._exit(0)


def main(module: str) -> None:
    requests = ParentChannel().socket
    # A collection would slow the import down, and later copy the pages that children share.
    gc.disable()
    serve = importlib.import_module(module).serve
    gc.freeze()
    gc.enable()

    while fds := socket.recv_fds(requests, 1, 2)[1]:
        if not (intermediate := os.fork()):
            requests.close()
            _run_child(fds[0], fds[1], serve)
        for fd in fds:
            os.close(fd)
        os.waitpid(intermediate, 0)


if __name__ == "__main__":
    main(sys.argv[2])
