"""All calls to Slurm's commands. None of them goes through a shell, and none needs sacct."""

import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpu_fryer.errors import BadCommand

_ANSWER_S = 120
_MAX_ARGUMENTS = 2000
_BETWEEN = "|~|"  # names and reasons are free text
# These would hide jobs from us, or bring the launcher's own allocation and outputs into each job.
_NOT_INHERITED = re.compile(
    r"(SQUEUE|SCANCEL|SINFO)_|SLURM_(?!CONF|JWT)|SBATCH_(WAIT|ARRAY_INX|CLUSTERS|ERROR)$|SLURMD_"
    r"|CUDA_VISIBLE_DEVICES$|GPU_FRYER_"
)
_TEMPORARY = re.compile(
    r"timed out|unable to contact|temporarily|try again|MaxSubmit|standby|zero bytes|no job id"
    r"|(send|receive|connect\w*) failure",
    re.IGNORECASE,
)


class NoSlurm(BadCommand):
    pass


class SlurmError(Exception):
    @property
    def is_temporary(self) -> bool:
        return bool(_TEMPORARY.search(str(self)))


@dataclass
class Node:
    name: str
    partitions: list[str]
    """The default one first, and those that are down last."""
    gres: str
    state: str
    reason: str

    @property
    def gpus(self) -> int:
        return sum(map(int, re.findall(r"(?:^|,)gpu:(?:[^:,(]+:)?(\d+)(?=$|[,(])", self.gres)))

    @property
    def has_mig(self) -> bool:
        return bool(re.search(r"\dg\.\d+gb", self.gres))

    @property
    def is_free(self) -> bool:
        return self.state.startswith(("idle", "reserved", "maint", "planned"))

    @property
    def is_drained(self) -> bool:
        return self.state.startswith("drain")

    @property
    def is_out_of_service(self) -> bool:
        return self.state.startswith(("drain", "down", "fail"))

    def __str__(self) -> str:
        return self.state if self.reason == "none" else f"{self.state} ({self.reason})"


class Listing(NamedTuple):
    id: str
    name: str
    node: str
    state: str
    wait_status: int
    started: bool
    reason: str | None


def _call(*words: str, script: str = "") -> str:
    environment = {k: v for k, v in os.environ.items() if not _NOT_INHERITED.match(k)}
    try:
        # In a group of its own, so that Ctrl-C does not break off a submission.
        done = subprocess.run(
            words,
            input=os.fsencode(script),
            capture_output=True,
            timeout=_ANSWER_S,
            env=environment,
            process_group=0,
        )
    except FileNotFoundError:
        raise NoSlurm(f"{words[0]} is not on the PATH: run this on a Slurm login node") from None
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{words[0]} timed out after {_ANSWER_S} s") from None
    if done.returncode:
        said = " ".join((done.stderr or done.stdout).decode(errors="replace").split())
        raise SlurmError(said[-500:] or f"{words[0]} exited with code {done.returncode}")
    return done.stdout.decode(errors="replace")


def _records(output: str, width: int) -> Iterator[list[str]]:
    split = (line.split(_BETWEEN, width - 1) for line in output.split("\n"))
    return ([field.strip() for field in fields] for fields in split if len(fields) == width)


def nodes(names: str | None = None) -> dict[str, Node]:
    fields = _BETWEEN.join(["%a", "%P", "%N", "%G", "%T", "%E"])
    which = [f"--nodes={names}"] if names else []
    output = _call("sinfo", "--noheader", "--all", "--Node", *which, f"--format={fields}")
    found: dict[str, Node] = {}
    for _, partition, name, gres, state, reason in sorted(
        _records(output, 6), key=lambda fields: (fields[0] != "up", not fields[1].endswith("*"))
    ):
        node = found.setdefault(name, Node(name, [], gres, state, reason))
        node.partitions.append(partition.removesuffix("*"))
    return found


def address_of(node: str) -> str:
    output = _call("sinfo", "--noheader", "--all", "--Node", f"--nodes={node}", "--format=%o")
    return [*output.split(), node][0]


def jobs(user: int) -> list[Listing]:
    """Slurm lists a finished job for five minutes, by default."""
    fields = ("JobID:", "Name:", "ReqNodes:", "State:", "exit_code:", "NodeList:", "Reason:")
    output = _call(
        *("squeue", "--noheader", "--all", "--states=all", f"--user={user}"),
        "--Format=" + f"{_BETWEEN},".join(fields),
    )
    return [
        Listing(
            id_,
            name,
            node,
            state,
            _wait_status(status),
            bool(ran_on),
            None if why == "None" else why,
        )
        for id_, name, node, state, status, ran_on, why in _records(output, len(fields))
    ]


def _wait_status(text: str) -> int:
    """Slurm 22.05 prints it as it is. Newer releases print CODE:SIGNAL, or nothing."""
    code, colon, number = text.partition(":")
    return int(code) << 8 | int(number) if colon else int(code or 0)


def submit(options: Sequence[str], script: str) -> str:
    output = _call("sbatch", "--parsable", *options, script=script)
    # A site's wrapper or plugin may print more.
    if not (ids := re.findall(r"^(?:Submitted batch job )?(\d+)(?:;\S+)?$", output, re.MULTILINE)):
        raise SlurmError(f"sbatch gave no job id: {output.strip()[:200]}")
    return str(ids[-1])


def cancel(ids: Sequence[str], only_pending: bool) -> None:
    for start in range(0, len(ids), _MAX_ARGUMENTS):
        _call("scancel", *["--state=PENDING"] * only_pending, *ids[start : start + _MAX_ARGUMENTS])


def cancel_named(names: Iterable[str]) -> None:
    for name in names:
        _call("scancel", f"--name={name}")


def drain(node: str, reason: str) -> None:
    _call("scontrol", "update", f"NodeName={node}", "State=DRAIN", f"Reason={reason}")


def undrain(node: str) -> None:
    """Unlike resume(), this leaves a node that is also down as it is."""
    _call("scontrol", "update", f"NodeName={node}", "State=UNDRAIN")


def resume(node: str) -> None:
    _call("scontrol", "update", f"NodeName={node}", "State=RESUME")


def reservations() -> dict[str, str]:
    """Each one's nodes, as a host list."""
    output = _call("scontrol", "--oneliner", "show", "reservation")
    return dict(re.findall(r"^ReservationName=(\S+) .*? Nodes=(\S+)", output, re.MULTILINE))


def reserve(name: str, names: str, user: str) -> None:
    _call(
        *("scontrol", "create", "reservation", f"ReservationName={name}", f"Nodes={names}"),
        *(f"Users={user}", "StartTime=now", "Duration=infinite", "Flags=maint,ignore_jobs"),
    )


def delete_reservation(name: str) -> None:
    _call("scontrol", "delete", f"ReservationName={name}")
