"""What a worker tells its supervisor, at a bounded rate."""

import time
from collections import Counter
from collections.abc import Callable

from gpu_fryer.processes.protocol import Heartbeat, Message, Worked
from gpu_fryer.records.events import (
    Check,
    Digest,
    LoadFacts,
    Work,
    Wrong,
    WrongBytes,
    WrongDigest,
    WrongResult,
)
from gpu_fryer_kernels.mismatch import Mismatch, WrongWord

HEARTBEAT_S = 0.5
_WORK_EVERY_S = 0.04
# A broken GPU gets everything wrong. Past this many in a check, errors are only counted.
_MAX_DETAILED = 10


class Reporter:
    def __init__(self, send: Callable[[Message], None], gpu_idx: int) -> None:
        self.send, self.gpu_idx = send, gpu_idx
        self._unsent: Work | None = None
        self._detailed: Counter[tuple[Check, str]] = Counter()
        self._beat_at = 0.0

    def heartbeat(self) -> None:
        if time.monotonic() - self._beat_at >= HEARTBEAT_S:
            self._beat_at = time.monotonic()
            self.send(Heartbeat())

    def worked(self, work: Work) -> None:
        if self._unsent:
            work.add(self._unsent)
        self._unsent = work
        if work.seconds >= _WORK_EVERY_S:
            self.flush()

    def flush(self) -> None:
        if self._unsent:
            self.send(Worked(self._unsent))
            self._unsent = None

    def digest(self, check: Check, load: LoadFacts, seed: int, sparse: bool, digest: str) -> None:
        self.send(Digest(self.gpu_idx, load.precision, load.shape, seed, digest, check, sparse))

    def wrong_product(
        self, check: Check, load: LoadFacts, seed: int, sparse: bool, mismatch: Mismatch
    ) -> None:
        self.wrong(WrongResult(self.gpu_idx, load.precision, seed, *mismatch, check, sparse))

    def wrong_word(self, check: Check, seed: int, where: str, word: WrongWord) -> None:
        self.wrong(WrongBytes(self.gpu_idx, check, seed, where, *word))

    def wrong(self, wrong: Wrong) -> None:
        """An operator that varies by design must not use up the reports of the others."""
        kind = (wrong.check, wrong.place if isinstance(wrong, WrongDigest) else "")
        self._detailed[kind] += 1
        if self._detailed[kind] <= _MAX_DETAILED:
            self.send(wrong)
