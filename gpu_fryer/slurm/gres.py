"""Which GPUs a Prolog's or an Epilog's CUDA_VISIBLE_DEVICES means.

Slurm gives places in its own list of the node's GPUs. It sorts that by device file, and then by
PCI address if it knows their Links, which AutoDetect=nvml fills in.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from gpu_fryer import hostlist
from gpu_fryer.records.events import Gpu

_USUAL_DIRECTORIES = ("/etc/slurm", "/run/slurm/conf", "/opt/slurm/etc", "/usr/local/etc")
_MAX_INCLUDE_DEPTH = 8


def configuration() -> Path | None:
    named = os.environ.get("SLURM_CONF")
    paths = (
        Path(directory, "gres.conf")
        for directory in ([Path(named).parent] if named else _USUAL_DIRECTORIES)
    )
    return next((path for path in paths if path.is_file()), None)


def _lines(path: Path, depth: int = 0) -> Iterator[dict[str, str]]:
    with suppress(OSError):
        for line in path.read_text(errors="replace").replace("\\\n", "").splitlines():
            words = line.partition("#")[0].split()
            if len(words) == 2 and words[0].lower() == "include" and depth < _MAX_INCLUDE_DEPTH:
                yield from _lines(path.parent / words[1], depth + 1)
            else:
                pairs = (word.partition("=") for word in words)
                yield {key.lower(): value.strip('"') for key, _, value in pairs}


def _minors(path: Path | None, node: str) -> list[int] | None:
    """The minor numbers in Slurm's order, as far as gres.conf says. None if that is PCI order."""
    minors: list[int] = []
    detection = {"": "off"}
    for line in _lines(path) if path else ():
        with suppress(ValueError):
            if node not in hostlist.expand(line.get("nodename", node)):
                continue
            if "autodetect" in line:
                detection[line.get("nodename", "")] = line["autodetect"].lower()
            if line.get("name") == "gpu" and "links" in line:
                return None
            if line.get("name") == "gpu" and "file" in line:
                names = hostlist.expand(re.sub(r"[^,\[\]]*/", "", line["file"]))
                minors += [int(re.sub(r"^.*\D", "", name)) for name in names]
    # A setting for the node overrides the general one.
    return None if [*detection.values()][-1] in ("nvml", "full") else sorted(minors)


def job_gpus(visible: str, gpus: Sequence[Gpu], path: Path | None, node: str) -> list[Gpu | None]:
    """`gpus` are all of the node's, in PCI order. None stands for one that is not among them."""
    minors = _minors(path, node)
    if any(gpu.mig_parent or (gpu.uuid and gpu.minor is None) for gpu in gpus):
        minors = None

    def find(entry: str) -> Gpu | None:
        if not entry.isdecimal():
            return next((gpu for gpu in gpus if gpu.uuid == entry.removeprefix("GPU-")), None)
        if minors is None:
            return gpus[int(entry)] if int(entry) < len(gpus) else None
        minor = minors[int(entry)] if int(entry) < len(minors) else int(entry)
        return next((gpu for gpu in gpus if gpu.minor == minor), None)

    return [find(entry.strip()) for entry in visible.split(",")]
