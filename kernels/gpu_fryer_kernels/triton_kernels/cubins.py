"""Finding the cubins for a GPU: in the package, in the user's cache, or else by compiling them."""

import fcntl
import hashlib
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from gpu_fryer.files import replace_file
from gpu_fryer_kernels.triton_kernels.catalog import KernelName

HERE = Path(__file__).parent
_COMPILE_WAIT_S = 40


class Cubin(msgspec.Struct):
    code: bytes
    entry: str
    threads: int
    shared_bytes: int
    parameters: int
    """Triton adds some after ours, for scratch memory that these kernels do not use."""


Bundle = dict[KernelName, Cubin]


def file_name(architecture: int) -> str:
    sources = b"".join(
        (HERE / name).read_bytes() for name in ("source.py", "catalog.py", "build.py")
    )
    return f"sm_{architecture}-{hashlib.sha256(sources).hexdigest()[:16]}.msgpack"


def _cache_directory() -> Path | None:
    home = os.environ.get("HOME")
    base = os.environ.get("XDG_CACHE_HOME") or (home and f"{home}/.cache")
    return Path(base, "gpu-fryer") if base else None


def bundle_for(architecture: int) -> Bundle:
    """Raises RuntimeError. Triton takes 200 MiB, so it runs in a process of its own."""
    name, cache = file_name(architecture), _cache_directory()
    with (HERE / "source.py").open() as lock:
        with suppress(OSError):  # Lustre may be mounted without locks
            fcntl.flock(lock, fcntl.LOCK_EX)  # so that only the first worker compiles
        for directory in filter(None, (HERE, cache)):
            with suppress(OSError, msgspec.DecodeError):
                return msgspec.msgpack.decode((directory / name).read_bytes(), type=Bundle)
        module = f"{__package__}.build"
        line = [sys.executable, "-P", "-m", module, str(architecture), str(os.getpid())]
        try:
            done = subprocess.run(line, capture_output=True, timeout=_COMPILE_WAIT_S)
        except subprocess.TimeoutExpired:
            raise RuntimeError(f"compiling them took over {_COMPILE_WAIT_S} s") from None
        if done.returncode:
            last_line = "".join(done.stderr.decode(errors="replace").strip().splitlines()[-1:])
            raise RuntimeError(f"compiling them for sm_{architecture} failed: {last_line}")
        if cache:
            with suppress(OSError):
                replace_file(cache / name, done.stdout)
        return msgspec.msgpack.decode(done.stdout, type=Bundle)
