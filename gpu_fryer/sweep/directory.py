"""A sweep's directory: its state, and each job's log and record."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec

from gpu_fryer.errors import BadCommand
from gpu_fryer.files import replace_file
from gpu_fryer.records.schema import Versioned
from gpu_fryer.sweep.sweep_state import SCHEMA, Job, State


def lock(path: Path) -> bool:
    """Take the directory until this process ends. Returns False if another has it."""
    try:
        fcntl.flock(
            os.open(path / ".lock", os.O_RDWR | os.O_CREAT, 0o666), fcntl.LOCK_EX | fcntl.LOCK_NB
        )
    except BlockingIOError:
        return False
    except OSError:  # Lustre may be mounted without locks
        pass
    return True


class SweepDirectory:
    STATE_FILE = "sweep.json"

    def __init__(self, path: Path, state: State) -> None:
        self.path, self.state = path.absolute(), state
        self.records, self.logs = self.path / "records", self.path / "logs"
        self.cancelled = self.path / "cancelled"
        """While this file is there, no job is submitted and any that is left is cancelled."""
        self.description = self.records / ".expect.toml"
        """The copy for `--expect`, in the one directory that every job can reach."""
        self._saved = b""

    @classmethod
    def holds_a_sweep(cls, path: Path) -> bool:
        return (path / cls.STATE_FILE).is_file()

    @classmethod
    def open(cls, path: Path) -> Self:
        file = path / cls.STATE_FILE
        try:
            data = file.read_bytes()
            if (schema := msgspec.json.decode(data, type=Versioned).schema) > SCHEMA:
                raise BadCommand(f"{file} has format version {schema}: upgrade gpu-fryer")
            return cls(path, msgspec.json.decode(data, type=State))
        except (FileNotFoundError, NotADirectoryError):
            raise BadCommand(f"{path} is not a sweep's directory: it has no {file.name}") from None
        except (OSError, msgspec.DecodeError) as error:
            raise BadCommand(f"{file} cannot be read: {error}") from error

    def save(self) -> None:
        if (data := msgspec.json.encode(self.state)) != self._saved:
            replace_file(self.path / self.STATE_FILE, data, durable=True)
            self._saved = data

    def record_of(self, job: Job) -> Path:
        return self.records / f"{job.node}.{job.attempt}.jsonl"

    def log_of(self, job: Job) -> Path:
        return self.logs / f"{job.node}.{job.attempt}.log"

    @property
    def network_path(self) -> Path:
        """A sweep of its own, for the network test. A rerun of any node needs a new one."""
        attempts = sum(job.attempt - 1 for job in self.state.jobs)
        return self.path / f"network.{attempts + 1}"

    def refresh(self) -> None:
        """NFS remembers that a file was absent, until it reads the directory anew."""
        for directory in (self.records, self.logs):
            with suppress(OSError):
                os.scandir(directory).close()
