"""An event loop whose clock stands still while the process is suspended.

Otherwise every deadline would expire at once when a job resumes, and healthy GPUs would be
reported as hung.
"""

import asyncio
import time

_PULSE_S = 0.25
_SUSPENDED_AFTER_S = 2.0


class SuspendAwareLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self.suspended_s = 0.0
        self._last_seen = time.monotonic()
        super().__init__()
        self._pulse()

    def time(self) -> float:
        now = time.monotonic()
        if now - self._last_seen > _SUSPENDED_AFTER_S:
            self.suspended_s += now - self._last_seen
        self._last_seen = now
        return now - self.suspended_s

    def _pulse(self) -> None:
        self.call_later(_PULSE_S, self._pulse)


def now() -> float:
    return asyncio.get_running_loop().time()


async def sleep_until(moment: float) -> None:
    await asyncio.sleep(moment - now())
