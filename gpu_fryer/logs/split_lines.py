"""Lines that srun --label has cut. It passes on 1024 bytes at most, and labels each piece."""

import re
from collections.abc import Iterable

import msgspec

_TASK = re.compile(rb" *\d+: ")
_HALF_A_NUMBER = re.compile(rb"([-+.]|\d[eE])$")


def _is_cut(text: bytes) -> bool:
    if _HALF_A_NUMBER.search(text[-2:]):  # which msgspec calls invalid, and not truncated
        text += b"0"
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except msgspec.DecodeError as error:
        return "truncated" in str(error)
    return False


class SplitLineJoiner:
    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._held: dict[bytes, bytes] = {}

    def join(self, line: bytes) -> bytes | None:
        """The whole line that this one ends, or None if more is to come."""
        if not (task := _TASK.match(line)):
            return line
        label = task[0]
        text = self._held.pop(label, b"") + line[len(label) :]
        piece = text.rstrip(b"\r\n")
        if piece.startswith(b"{") and len(piece) < self._most_bytes and _is_cut(piece):
            self._held[label] = piece
            return None
        return label + text

    def torn(self) -> Iterable[bytes]:
        return (label + piece for label, piece in self._held.items())
