"""Where a run's record goes, and keeping that directory within bounds."""

import fcntl
import itertools
import os
import re
import stat
import time
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec

from gpu_fryer.records.codes import Code
from gpu_fryer.records.conclusions import Problems
from gpu_fryer.records.events import DetectedGpus, Run
from gpu_fryer.records.schema import FIRST_BYTES
from gpu_fryer.units import GIB, MIB

MAX_RECORDS = 1000
MAX_BYTES = 2 * GIB
# Another run may still be writing its record.
_IN_USE_S = 600
_OUR_NAME = re.compile(r"\d{4}-\d\d-\d\dT\d{6}Z-([\w.-]*)-[\da-f]{6}\.jsonl")
# More than a first line, or the closing lines, take for the largest node.
_END_BYTES = MIB // 4
# A record that only repeats an earlier one's fault, or of a run that was skipped, adds nothing.
_NOT_A_NEW_FAULT = {Code.FAILED_EARLIER, Code.NODE_BUSY}


@dataclass(frozen=True)
class RecordDestination:
    path: Path
    given: bool
    """Whether the user named the file."""

    def open(self) -> int:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        fd = os.open(self.path, os.O_WRONLY | os.O_CREAT | (0 if self.given else os.O_EXCL), 0o666)
        if self.given and stat.S_ISREG(os.fstat(fd).st_mode):
            try:
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise OSError("another run is still writing it") from None
            except OSError:  # Lustre may be mounted without locks
                pass
            os.ftruncate(fd, 0)
        return fd


def _plain(name: str) -> str:
    return re.sub(r"[^\w.-]", "", name)


def destination(file: Path | None, state_dir: Path | None, run: Run) -> RecordDestination | None:
    if file:
        return RecordDestination(file, given=True)
    if not state_dir:
        return None
    directory = "drills" if run.simulated or run.injected else "runs"
    # Nodes often share a home directory, and containers a PID.
    name = _plain(f"{run.started_at}-{run.host}-{os.urandom(3).hex()}")
    return RecordDestination(state_dir / directory / f"{name}.jsonl", given=False)


def prune(directory: Path, run: Run, cards: Collection[str]) -> None:
    """Delete this machine's oldest records: passes first, then inconclusive ones, then failures."""
    hosts = {p: name[1] for p in directory.iterdir() if (name := _OUR_NAME.fullmatch(p.name))}
    our_host, uses = _plain(run.host), Counter(hosts.values())
    named: dict[Path, os.stat_result] = {}
    # A container may have a new host name in each run.
    for path in sorted(p for p, host in hosts.items() if host == our_host or uses[host] == 1):
        with suppress(OSError):  # another run may be pruning too
            named[path] = path.lstat()
    ours = {path: facts for path, facts in named.items() if stat.S_ISREG(facts.st_mode)}
    if len(ours) > MAX_RECORDS or sum(facts.st_size for facts in ours.values()) > MAX_BYTES:
        ours = {
            path: facts
            for path, facts in ours.items()
            if _is_from_here(path, hosts[path] == our_host, run, cards)
        }
    count, total_bytes = len(ours), sum(facts.st_size for facts in ours.values())
    idle = [path for path in [*ours][:-1] if ours[path].st_mtime < time.time() - _IN_USE_S]
    worth = cache(_worth)
    for least, path in itertools.product(range(3), idle):
        if count <= MAX_RECORDS and total_bytes <= MAX_BYTES:
            return
        with suppress(OSError):
            if worth(path) == least:
                count, total_bytes = count - 1, total_bytes - ours[path].st_size
                path.unlink()


def _is_from_here(path: Path, same_name: bool, run: Run, cards: Collection[str]) -> bool:
    """Whether it is a record of this machine. Two machines can have the same host name."""
    try:
        with path.open("rb") as file:
            first = file.readline(_END_BYTES)
        header = msgspec.json.decode(first, type=DetectedGpus)
    except OSError:
        return False
    except msgspec.DecodeError:
        return same_name and FIRST_BYTES.startswith(first[: len(FIRST_BYTES)])
    names = (header.run.slurm_node, run.slurm_node), (header.run.machine_id, run.machine_id)
    if any(its and ours and its != ours for its, ours in names):
        return False
    its_cards = set(header.cards or ())
    if same_name:
        return not its_cards.isdisjoint(cards) or not (its_cards or cards)
    # All simulated nodes have the same cards.
    return bool(cards) and its_cards == set(cards) and not run.simulated


def _worth(path: Path) -> int:
    """0 for a pass, 1 if it is inconclusive, and 2 for a failure."""
    with path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _END_BYTES, 0))
        last_but_one = b"".join(file.read().splitlines()[-2:-1])
    try:
        problems = msgspec.json.decode(last_but_one, type=Problems).problems
    except msgspec.DecodeError:
        return 2  # it was cut off, perhaps by the fault itself
    severities = {each.reason.severity for each in problems if each.reason not in _NOT_A_NEW_FAULT}
    return 2 if "unhealthy" in severities else len(severities)
