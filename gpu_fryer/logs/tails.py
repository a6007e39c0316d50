"""The last lines of a log, however long it is."""

import re
from contextlib import suppress
from pathlib import Path

LINES = 5
# How gpu-fryer's own text starts the closing lines of a run that did not pass.
FAILED_IN_TEXT = re.compile(rb"^(Some GPUs are not healthy|Inconclusive: no fault)", re.MULTILINE)
_LINE_BYTES, _TAIL_BYTES = 300, 1 << 16


def excerpt(line: bytes) -> str:
    return line[:_LINE_BYTES].decode(errors="replace").rstrip()


def end_of(path: Path) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        file.seek(max(file.seek(0, 2) - _TAIL_BYTES, 0))
        return file.read(_TAIL_BYTES)
    return b""


def tail_of(path: Path) -> list[str]:
    """None of a file that is not text."""
    lines = [line for line in end_of(path).splitlines() if line.strip()][-LINES:]
    return [] if any(0 in line for line in lines) else list(map(excerpt, lines))
