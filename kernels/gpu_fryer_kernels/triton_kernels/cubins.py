"""Finding the cubins for a GPU: in the package, in the user's cache, or else by compiling them."""

import hashlib
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from gpu_fryer.files import replace_file
from gpu_fryer_kernels.triton_kernels.catalog import KernelName

HERE = Path(__file__).parent
_COMPILE_WAIT_S = 40
_TOO_LONG = f"compiling them took over {_COMPILE_WAIT_S} s"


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


def _stored(name: str) -> Bundle | None:
    for directory in filter(None, (HERE, _cache_directory())):
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.msgpack.decode((directory / name).read_bytes(), type=Bundle)
    return None


def _compile(architecture: int, timeout_s: float) -> bytes:
    """Triton takes 200 MiB, so it runs in a process of its own."""
    line = [sys.executable, "-P", "-m", f"{__package__}.build", str(architecture), str(os.getpid())]
    try:
        done = subprocess.run(line, capture_output=True, timeout=timeout_s)
    except subprocess.TimeoutExpired:
        raise RuntimeError(_TOO_LONG) from None
    if done.returncode:
        last_line = "".join(done.stderr.decode(errors="replace").strip().splitlines()[-1:])
        raise RuntimeError(f"compiling them for sm_{architecture} failed: {last_line}")
    return done.stdout


def bundle_for(architecture: int) -> Bundle:
    """Raises RuntimeError. A run's workers compile in turn, so the first does it for the others."""
    name, deadline = file_name(architecture), time.monotonic() + _COMPILE_WAIT_S
    while not (bundle := _stored(name)):
        if (left_s := deadline - time.monotonic()) <= 0:
            raise RuntimeError(_TOO_LONG)
        with socket.socket(socket.AF_UNIX) as lock:
            try:
                lock.bind(f"\0gpu-fryer/compiling/{os.getppid()}/{architecture}")
            except OSError:
                time.sleep(0.1)
                continue
            data = _compile(architecture, left_s)
            if cache := _cache_directory():
                with suppress(OSError):
                    replace_file(cache / name, data)
            return msgspec.msgpack.decode(data, type=Bundle)
    return bundle
