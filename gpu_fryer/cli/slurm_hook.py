"""`gpu-fryer slurm-hook`."""

import os
import signal
import syslog
from pathlib import Path

import click

from gpu_fryer.cli import arguments
from gpu_fryer.cli.options import HELP, PATH, print_error
from gpu_fryer.errors import BadCommand
from gpu_fryer.output.text import printable
from gpu_fryer.slurm import commands as slurm
from gpu_fryer.slurm.hook import Hook
from gpu_fryer.slurm.on_accept import clear_standing_faults

# Python itself exits with 1 if the installation is broken, which must not drain every node.
EXIT_REFUSED = 4


def _log(message: str) -> None:
    syslog.syslog(syslog.LOG_WARNING, printable(message))
    print_error(message)


@click.command(context_settings=HELP)
@click.option("--accepted", type=PATH, hidden=True)
@click.option("--accepted-by", default="", hidden=True)
def command(accepted: Path | None, accepted_by: str) -> int:
    """What container/slurm/hook runs as Slurm's Prolog, Epilog or HealthCheckProgram.

    The exit code is 4 if the script has to fail: to keep the job off the node, or because the node
    could not be drained.
    """
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    syslog.openlog("gpu-fryer")
    if not (node := os.environ.get("SLURMD_NODENAME")):
        raise BadCommand("SLURMD_NODENAME is not set: slurm-hook is for slurmd to run")
    try:
        if description := os.environ.get("GPU_FRYER_EXPECT"):
            arguments.description(description)
    except ValueError as error:
        _log(f"the node is tested without GPU_FRYER_EXPECT: {error}")
        del os.environ["GPU_FRYER_EXPECT"]
    if accepted:
        if why := clear_standing_faults(accepted, node, accepted_by, print_error):
            print_error(why)
        return EXIT_REFUSED if why else 0
    hook, context = Hook(node, _log), os.environ.get("SLURM_SCRIPT_CONTEXT")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or os.environ.get("SLURM_JOB_GPUS")
    try:
        if context not in ("prolog_slurmd", "epilog_slurmd"):
            hook.health_check()
        elif visible and hook.for_a_job(visible) and context == "prolog_slurmd":
            return EXIT_REFUSED
    except (slurm.SlurmError, slurm.NoSlurm) as error:
        _log(f"Slurm could not be asked or told about {node}: {error}")
        return EXIT_REFUSED
    except BadCommand as error:
        _log(f"the node was not tested: {error}")
    return 0
