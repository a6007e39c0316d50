"""Threads for file I/O that can be abandoned, as a dead mount or a stuck pipe blocks for ever."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")

# Over an hour of progress lines. Past that, the other side is not coming back soon.
_MAX_BACKLOG = 5000


class WriterThread:
    """Jobs run in order, until one of them fails."""

    def __init__(self, failed: Callable[[Exception], None]) -> None:
        self._failed, self._broken = failed, False
        self._queue: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def submit(self, job: Callable[[], None], routine: bool = False) -> None:
        """Routine jobs are dropped while the thread is far behind, so memory stays bounded."""
        if not self._broken and not (routine and self._queue.qsize() > _MAX_BACKLOG):
            self._queue.put(job)

    def close(self, timeout_s: float) -> bool:
        """Returns whether the thread got to the end in time."""
        self._queue.put(None)
        self._thread.join(timeout_s)
        return not self._thread.is_alive()

    def _work(self) -> None:
        try:
            while job := self._queue.get():
                job()
        except Exception as error:
            self._broken = True
            self._failed(error)


def in_background(job: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(job())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
