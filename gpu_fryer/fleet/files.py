"""Rows from files. One that cannot be judged becomes an inconclusive row, and stops nothing."""

import gc
import multiprocessing
import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from gpu_fryer.errors import BadCommand, as_finding_error
from gpu_fryer.fleet.rows import NodeRow, row_of
from gpu_fryer.logs.labels import UNNAMED
from gpu_fryer.logs.reader import NotARecord, ParsedRun, Reader
from gpu_fryer.logs.tails import tail_of
from gpu_fryer.processes.channel import die_with_parent
from gpu_fryer.records.codes import Code

_SUFFIXES = {".jsonl", ".log", ".out", ".json", ".txt", ".err", ".html", ".prom"}
_MAX_READERS, _FILES_PER_READER = 4, 8
# More than one record's evidence has, so that it is freed before the garbage collector visits it.
_OBJECTS_BETWEEN_COLLECTIONS = 20_000


class Contents(NamedTuple):
    rows: list[NodeRow]
    is_record: bool = True


def node_name(path: Path) -> str:
    """A guess, for a file that does not say."""
    if path.name in ("stdout", "stderr"):
        return path.parent.name
    path = path.with_name(re.sub(r"(?<=.)(\.tar)?\.(t?gz|tar|zip|xz|bz2|zst)$", "", path.name))
    return path.stem if path.suffix in _SUFFIXES else path.name


def row_for(parsed: ParsedRun, path: Path, written: tuple[int, int]) -> NodeRow:
    label, run = parsed.label, parsed.evidence.run
    row = row_of(parsed.evidence, node_name(path), str(path))
    if parsed.lacks_its_start:
        row = NodeRow(node=row.node, record=str(path))
        row.find(Code.NO_RECORD, "the log has no record of it, or not the start of one")
    if row.precedence:
        row.precedence.written = written
    if label and not run and label != UNNAMED.decode():
        row.node = f"task-{label}" if label.isdigit() else label
    elif (
        run and not run.slurm_node and re.search(r"\d", label) and not re.match(r"\d+$|pod/", label)
    ):
        row.node = label  # pdsh's name for it is the one that its operator knows
    row.last_lines = parsed.last_lines
    return row


def unread(path: Path, code: Code, message: str) -> NodeRow:
    return NodeRow(node=node_name(path), record=str(path)).find(code, message)


def read(path: Path) -> Contents:
    rows: list[NodeRow] = []
    try:
        with path.open("rb") as file:
            written_ns = os.fstat(file.fileno()).st_mtime_ns
            for place, parsed in enumerate(Reader(str(path)).runs(file)):
                rows.append(row_for(parsed, path, (written_ns, place)))
    except NotARecord as error:
        row = unread(path, Code.NO_RECORD if error.is_text else Code.NOT_READ, str(error))
        row.last_lines = tail_of(path) if error.is_text else []
        return Contents([row], is_record=False)
    except OSError as error:
        rows.append(unread(path, Code.NOT_READ, f"{path} cannot be read: {error.strerror}"))
    except BadCommand as error:
        rows.append(unread(path, Code.RECORD_DAMAGED, str(error)))
    except Exception as error:  # values that no run writes
        rows.append(
            unread(path, Code.RECORD_DAMAGED, f"{path} is unreadable: {as_finding_error(error)}")
        )
    if len(rows) == 1 and rows[0].shows(Code.CUT_OFF):
        rows[0].last_lines = [line for line in tail_of(path) if '{"type":' not in line]
    return Contents(rows, is_record=not _is_empty(path))


def _is_empty(path: Path) -> bool:
    try:
        return path.is_file() and not path.stat().st_size
    except OSError:
        return False


def read_all(paths: Sequence[Path]) -> Iterator[Contents]:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    readers = min(len(os.sched_getaffinity(0)), _MAX_READERS, len(paths) // _FILES_PER_READER)
    if readers < 2:
        yield from map(read, paths)
        return
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(readers, context, die_with_parent, (os.getpid(),)) as pool:
        yield from pool.map(read, paths, chunksize=_FILES_PER_READER)
