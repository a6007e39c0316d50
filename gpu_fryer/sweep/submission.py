"""What is handed to sbatch for one node."""

import math
import os
import re
import shlex
import sysconfig
from pathlib import Path

from gpu_fryer.errors import BadCommand
from gpu_fryer.slurm.commands import Node
from gpu_fryer.state.store import default_state_dir
from gpu_fryer.sweep.directory import SweepDirectory
from gpu_fryer.sweep.sweep_state import Job, Request

# Beyond DURATION: the burn's own deadlines, and the import of an image.
_SPARE_MIN, _IMAGE_MIN = 10, 20
_OURS = re.compile(
    r"--(array|clusters?|wait|wrap|test-only|job-name|output|error|nodelist|nodefile|nodes|uid)(=|$)"
    r"|-[aMWJoewFN]"
)


def require_possible(path: Path, request: Request) -> None:
    if option := next(filter(_OURS.match, request.sbatch_options), None):
        raise BadCommand(f"--sbatch-option {option} is for the sweep itself to set")
    # Neither Slurm's file patterns nor pyxis's mounts can escape these.
    if odd := re.search(r"[\\\n,:]" if request.image else r"[\\\n]", str(path.absolute())):
        raise BadCommand(f"--out cannot have {odd[0]!r} in its path")
    for directory in request.paths.values() if request.image else ():
        if odd := re.search(r"[\\\n,:]", directory):
            raise BadCommand(f"{directory} cannot be mounted, as it has {odd[0]!r} in its path")
    if request.time and _seconds(request.time) <= request.duration_s:
        raise BadCommand(
            f"--time {request.time} would end the burn of {request.duration_s} s early"
        )
    if request.srun_options and not request.image:
        raise BadCommand("--srun-option needs --image")


def image_for_pyxis(image: str) -> str:
    """pyxis looks for a name with no slash in Docker Hub, even if there is such a file."""
    if image.startswith("~/") or Path(image).is_file():
        return str(Path(image).expanduser().absolute())
    if image.endswith((".sqsh", ".squashfs")) and "/" not in image:
        raise BadCommand(f"--image {image} is not in the working directory: give its whole path")
    return image


def _seconds(limit: str) -> float:
    """Slurm's forms: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S. With 0 there is no limit."""
    if limit.lower() in ("infinite", "unlimited", "-1"):
        return math.inf
    if not re.fullmatch(r"(\d{1,9}-)?\d{1,9}(:\d{1,9}){0,2}", limit, re.ASCII):
        raise BadCommand(f"--time {limit} is not in Slurm's form, such as 30 (minutes) or 2:00:00")
    parts = [int(part) for part in re.split("[-:]", limit)]
    units_s = (86400, 3600, 60, 1)[0 if "-" in limit else 1 if len(parts) == 3 else 2 :]
    return sum(part * unit_s for part, unit_s in zip(parts, units_s, strict=False)) or math.inf


def _sets(request: Request, pattern: str) -> bool:
    return any(re.match(pattern, option) for option in request.sbatch_options)


def _chooses_gpus(request: Request) -> bool:
    return _sets(request, r"--gres(=|$)|--gpus|-G")


def options(directory: SweepDirectory, job: Job, node: Node) -> list[str]:
    request = directory.state.request
    minutes = math.ceil(request.duration_s / 60) + _SPARE_MIN + _IMAGE_MIN * bool(request.image)
    usual = {
        "partition": request.partition or os.environ.get("SBATCH_PARTITION") or node.partitions[0],
        "reservation": request.reservation,
        "account": request.account,
        "time": request.time or minutes,
        # An exclusive job gets all the CPUs, and only the memory that it asks for.
        "mem": None if _sets(request, "--mem(=|$|-per-)") else 0,
        "gres": f"gpu:{node.gpus}" if node.gpus and not _chooses_gpus(request) else None,
    }
    return [
        *(f"--{name}={value}" for name, value in usual.items() if value is not None),
        *request.sbatch_options,
        *("--exclusive", "--no-requeue", "--nodes=1", "--ntasks=1", f"--nodelist={job.node}"),
        f"--job-name={directory.state.job_name(job)}",
        f"--output={str(directory.log_of(job)).replace('%', '%%')}",
    ]


def script(directory: SweepDirectory, job: Job, node: Node) -> str:
    request, lines = directory.state.request, ["#!/bin/sh"]
    ours = [f"--expect={directory.description}"] if request.expect else []
    ours += [] if request.seed is None else [f"--seed={request.seed}"]
    arguments = shlex.join([f"--record={directory.record_of(job)}", *request.burn, *ours])
    lines += [f"export {name}={shlex.quote(text)}" for name, text in request.environment.items()]
    if request.simulated:
        lines.append("unset CUDA_VISIBLE_DEVICES")  # it is about the real GPUs
    elif node.gpus and not (node.has_mig or request.expects_gpus or _chooses_gpus(request)):
        # GRES with no type may be MIG slices too, which only the job can tell.
        lines.append(f"expect=--expect-gpus={node.gpus}")
        lines.append("case $CUDA_VISIBLE_DEVICES in *MIG-*) expect= ;; esac")
        arguments = f"$expect {arguments}"

    command = request.command or "gpu-fryer"
    arguments = f"{request.subcommand} {arguments}" if request.subcommand else arguments
    if request.image:
        return "\n".join([*lines, *_in_the_image(directory, command, arguments), ""])
    if not request.command:
        lines.append(find_command())
        command = '"$command"'
    # Without exec, a cancelled burn gets no time for its verdict.
    return "\n".join([*lines, f"exec {command} {arguments}", ""])


def find_command() -> str:
    """Sets $command to this installation if the node has it, or else to the one on the PATH."""
    own = shlex.quote(str(Path(sysconfig.get_path("scripts"), "gpu-fryer")))
    return f'command={own}; [ -x "$command" ] || command=gpu-fryer'


def _in_the_image(directory: SweepDirectory, command: str, arguments: str) -> list[str]:
    """pyxis uses only its last list of mounts, so the user's are joined with ours."""
    request = directory.state.request
    options, theirs = [], [os.environ.get("PYXIS_CONTAINER_MOUNTS", "")]
    words = iter(request.srun_options)
    for word in words:
        name, has_value, value = word.partition("=")
        if name == "--container-mounts":
            theirs.append(value if has_value else next(words, ""))
        else:
            options.append(word)
    theirs = [mount for mounts in theirs for mount in mounts.split(",") if mount]
    targets = [Path(mount.split(":")[":" in mount]) for mount in theirs]

    # Without --state-dir, the burn's is the one that it would have outside the image.
    usual = None if request.simulated else default_state_dir()
    paths = ({"--state-dir": str(usual)} if usual else {}) | request.paths
    wanted = [Path(p) if flag == "--state-dir" else Path(p).parent for flag, p in paths.items()]
    ours = [each for each in wanted if not any(map(each.is_relative_to, targets))]
    # A directory that cannot be made would stop pyxis. The burn goes on without it, and warns.
    lines = [
        "mounts=" + shlex.quote(",".join([*theirs, f"{directory.records}:{directory.records}"]))
    ]
    for each in dict.fromkeys(ours):
        mount = shlex.quote(f",{each}:{each}")
        lines.append(f"mkdir -p {shlex.quote(str(each))} && mounts=$mounts{mount}")
    # Last, so that they take the place of relative paths: the image has another working directory.
    arguments += "".join(f" {shlex.quote(f'{flag}={path}')}" for flag, path in paths.items())
    image = shlex.quote(f"--container-image={request.image}")
    srun = ["srun", image, '--container-mounts="$mounts"', *map(shlex.quote, options)]
    return [*lines, " ".join(["exec", *srun, command, arguments])]
