"""`gpu-fryer sweep`."""

import os
import shlex
import signal
from pathlib import Path
from typing import Any

import click

from gpu_fryer import hostlist
from gpu_fryer.cli import arguments, burn
from gpu_fryer.cli.fleet import nodes_of, nodes_options, show
from gpu_fryer.cli.options import HELP, PATH, flag, json_flag, value
from gpu_fryer.cli.outputs import file_options, require_distinct, require_no_record, uses_screen
from gpu_fryer.errors import BadCommand
from gpu_fryer.files import is_stream
from gpu_fryer.slurm import commands as slurm
from gpu_fryer.sweep import planning, submission
from gpu_fryer.sweep.directory import SweepDirectory
from gpu_fryer.sweep.network import burn_and_test
from gpu_fryer.sweep.progress import SweepProgress
from gpu_fryer.sweep.sweep_state import Request

# The burn has these too, but in the environment they are the launcher's.
_OURS = ("json", "html", "prometheus", "record", "hostname")


def _words(text: str) -> list[str]:
    if words := shlex.split(text):
        return words
    raise ValueError("it is empty")


@click.command(context_settings=HELP)
@click.argument("burn_arguments", metavar="[-- BURN ARGUMENTS]", nargs=-1)
@value("--out", "DIR", PATH, "The sweep's directory, which the nodes must share.", required=True)
@nodes_options
@value(
    "--partition",
    "NAME",
    str.strip,
    "As for sbatch. A sweep with no --nodes takes all its GPU nodes.",
)
@value("--reservation", "NAME", str.strip, "As for sbatch.")
@value("--account", "NAME", str.strip, "As for sbatch.")
@value("--time", "LIMIT", str.strip, "As for sbatch. The default is DURATION and 10 minutes.")
@value(
    "--sbatch-option",
    "OPTION",
    _words,
    "Any other, as in --sbatch-option=--qos=high.",
    multiple=True,
)
@value("--image", "IMAGE", str.strip, "Run this image through pyxis.")
@value("--srun-option", "OPTION", _words, "For the srun that starts the image.", multiple=True)
@value("--command", "COMMAND", _words, "What to run on the nodes, in place of gpu-fryer.")
@value("--max-nodes", "N", click.IntRange(min=1), "How many may be under load at once.")
@value("--wait", "TIME", arguments.seconds, "End jobs that have not started by then: 30m.")
@flag("--network", "Then test the rails between the nodes that passed.")
@value("--rails", "LIST", arguments.rails, "For --network, if not each GPU's nearest RDMA device.")
@flag("--rerun", "Retest the directory's nodes that did not pass.")
@flag("--drain", "Drain unhealthy nodes, with the finding as the reason.")
@json_flag
@file_options
def command(burn_arguments: tuple[str, ...], out: Path, **options: Any) -> int:
    """Burn each node in a Slurm job of its own, and print the fleet view.

    Run it again with the same --out to pick up the same jobs. Ctrl-C cancels them. The exit codes
    are those of the burn.

    \b
    gpu-fryer sweep --nodes 'gpu[01-64]' --out acceptance -- 10m --use-fp8
    """
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    progress = SweepProgress(options["json"], redraws=uses_screen(options, fd=2))
    directory = open_directory(out, list(burn_arguments), options, progress)
    fleet = burn_and_test(directory, progress, options["drain"])
    progress.close()
    return show(fleet, options)


def open_directory(
    out: Path, words: list[str], options: dict[str, Any], progress: SweepProgress
) -> SweepDirectory:
    require_distinct(options["html"], options["prometheus"], out / SweepDirectory.STATE_FILE)
    require_no_record(options["html"], options["prometheus"])
    try:
        return _directory(out, words, options, progress)
    except slurm.SlurmError as error:
        raise BadCommand(f"Slurm does not answer: {error}") from error
    except OSError as error:
        raise BadCommand(f"--out {out} cannot be used: {error}") from error


def _directory(
    out: Path, words: list[str], options: dict[str, Any], progress: SweepProgress
) -> SweepDirectory:
    asked, names = _placement(options), nodes_of(options)
    if SweepDirectory.holds_a_sweep(out):
        directory = planning.resume(out, names, words, asked, options["rerun"])
        if all(job.over for job in directory.state.jobs):
            more = "" if options["rerun"] else "--rerun burns those that did not pass, and "
            progress.note(f"the sweep in {out} had already ended: {more}a new --out burns them all")
        return directory
    request, known = Request(**asked, **_burn(words)), slurm.nodes()
    directory = planning.start(out, names, request, known)
    nodes = [known[job.node] for job in directory.state.jobs if job.node in known]
    if blocked := [node.name for node in nodes if not node.is_free]:
        progress.note(
            f"busy, drained or down, and given {request.wait_s:g} s (--wait) to start: "
            + hostlist.fold(blocked)
        )
    return directory


def _placement(options: dict[str, Any]) -> dict[str, Any]:
    """The fields of a request that were given."""
    texts = ("partition", "reservation", "account", "time", "image")
    fields = {
        "sbatch_options": [word for words in options["sbatch_option"] for word in words],
        "srun_options": [word for words in options["srun_option"] for word in words],
        "command": options["command"] and shlex.join(options["command"]),
        "max_nodes": options["max_nodes"],
        "wait_s": options["wait"],
        "network": options["network"] or None,
        "rails": options["rails"],
    }
    given = {name: field for name, field in fields.items() if field not in (None, [])}
    if options["image"]:
        options = options | {"image": submission.image_for_pyxis(options["image"])}
    # An empty text takes back what an earlier launcher was given.
    return given | {name: options[name] or None for name in texts if options[name] is not None}


def _burn(words: list[str]) -> dict[str, Any]:
    """A mistake in them is found here, and not once on every node."""
    if {"-h", "--help", "-V", "--version"}.intersection(words):
        raise BadCommand("for the burn's help or version, run gpu-fryer without sweep")
    with burn.command.make_context("gpu-fryer", list(words)) as context:
        settings = burn.settings_for(context.params)

        def is_given(name: str) -> bool:
            return context.get_parameter_source(name) is click.core.ParameterSource.COMMANDLINE

        for name in ("record", "hostname"):
            if is_given(name):
                raise BadCommand(f"--{name} is for the sweep itself to set")
        # The outputs' variables are the launcher's own.
        named = [name for name in ("html", "prometheus", "verdict_file") if is_given(name)]
        paths = {name: context.params[name] for name in ("state_dir", *named)}
    return {
        "paths": {
            "--" + name.replace("_", "-"): str(path.absolute())
            for name, path in paths.items()
            if path and not is_stream(path)
        },
        "burn": words,
        "duration_s": settings.run.duration_s,
        "simulated": settings.run.simulated,
        "node_options": settings.run.node_options,
        "seed": settings.run.seed,
        "expect": settings.run.expect,
        "expects_gpus": bool(settings.expect_gpus),
        "environment": {
            name: os.environ[name]
            for name in (str(each.envvar) for each in burn.command.params if each.name not in _OURS)
            if name in os.environ
        },
    }
