"""Replacing a file so that no reader ever meets half of it."""

import os
from pathlib import Path


def is_stream(path: Path) -> bool:
    """Such as /dev/stdout, which may lead to a log that must not be replaced."""
    directory = path.parent.resolve()
    by_descriptor = directory == Path("/dev") or directory.match("/proc/*/fd")
    return by_descriptor or path.is_fifo() or path.is_char_device()


def make_directory(path: Path, shared: bool) -> None:
    for directory in (*reversed(path.absolute().parents), path):
        if not directory.exists():
            directory.mkdir(exist_ok=True)
            if shared:
                directory.chmod(0o755)


def replace_file(path: Path, content: bytes, shared: bool = False, durable: bool = False) -> None:
    """A shared file is readable by others whatever the umask. A durable one survives a crash."""
    if is_stream(path):
        with path.open("ab") as stream:
            stream.write(content)
        return
    make_directory(path.parent, shared)
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with draft.open("xb") as file:
            if shared:
                os.fchmod(file.fileno(), 0o644)
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def require_writable(path: Path) -> None:
    """So that a wrong path is known before an hour's burn, and not after it."""
    nearest = next(directory for directory in path.absolute().parents if directory.exists())
    if path.is_dir():
        raise OSError("it is a directory")
    if not is_stream(path) and not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise OSError(f"{nearest} is not a writable directory")
