"""Reading sysfs, where any file may be absent, give an error, or block."""

import os
import threading

reading: dict[int, str] = {}
"""The file that each thread is reading, or read last."""

_MAX_BYTES = 1 << 12


def read_bytes(path: str) -> bytes:
    reading[threading.get_ident()] = path
    fd = os.open(path, os.O_RDONLY)
    try:
        return os.read(fd, _MAX_BYTES)
    finally:
        os.close(fd)


def text(path: str) -> str | None:
    try:
        return read_bytes(path).decode(errors="replace").strip() or None
    except OSError:
        return None


def number(path: str) -> int | None:
    digits = text(path) or ""
    return int(digits) if digits.isascii() and digits.isdigit() else None


def link_name(path: str) -> str | None:
    try:
        return os.readlink(path).rpartition("/")[2]
    except OSError:
        return None
