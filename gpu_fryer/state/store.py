"""Small JSON files about GPUs. They are stored records: a new field needs a default."""

import fcntl
import glob
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from gpu_fryer.files import make_directory, replace_file
from gpu_fryer.records.events import Run

T = TypeVar("T", bound=msgspec.Struct)


class Damaged(OSError):
    pass


def default_state_dir() -> Path | None:
    if base := os.environ.get("XDG_STATE_HOME"):
        return Path(base, "gpu-fryer")
    home = os.environ.get("HOME")
    return Path(home, ".local/state/gpu-fryer") if home else None


class Store:
    """Simulated GPUs have a directory of their own."""

    def __init__(self, state_dir: Path, simulated: bool) -> None:
        self.directory = state_dir / ("simulated-gpus" if simulated else "gpus")
        self._holds_the_lock = False

    def _path(self, name: str) -> Path:
        return self.directory / (re.sub(r"[^\w.-]", "_", name) + ".json")

    def read(self, name: str, kind: type[T]) -> T | None:
        try:
            return msgspec.json.decode(self._path(name).read_bytes(), type=kind)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except msgspec.DecodeError as error:
            raise Damaged(f"{self._path(name)} is damaged ({error})") from None

    def names(self, prefix: str) -> list[str]:
        return sorted(path.stem for path in self.directory.glob(f"{glob.escape(prefix)}*.json"))

    def update(self, name: str, kind: type[T], change: Callable[[T | None, str | None], T]) -> None:
        """`change` gets the old content. If that is damaged, it gets where the file is now kept."""
        path, old, set_aside = self._path(name), None, None
        with self._locked():
            try:
                old = self.read(name, kind)
            except Damaged:
                set_aside = str(path.with_suffix(f".damaged-{os.urandom(3).hex()}"))
                shutil.copy(path, set_aside)
            content = msgspec.json.encode(change(old, set_aside))
            replace_file(path, content, shared=True, durable=True)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """A card is in one node, so a lock that holds only on this node is enough."""
        if self._holds_the_lock:
            yield
            return
        make_directory(self.directory, shared=True)
        directory, self._holds_the_lock = os.open(self.directory, os.O_RDONLY), True
        try:
            with suppress(OSError):  # Lustre may be mounted without locks
                fcntl.flock(directory, fcntl.LOCK_EX)
            yield
        finally:
            os.close(directory)
            self._holds_the_lock = False


def store_for(state_dir: Path | None, run: Run) -> Store | None:
    """Where a burn writes. A drill on real GPUs stores no fault and no history."""
    if not state_dir or (run.injected and not run.simulated):
        return None
    return Store(state_dir, run.simulated)
