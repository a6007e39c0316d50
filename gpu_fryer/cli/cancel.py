"""`gpu-fryer cancel`."""

import signal
from pathlib import Path

import click

from gpu_fryer import hostlist
from gpu_fryer.cli.options import HELP, PATH, json_flag, print_error
from gpu_fryer.records.conclusions import EXIT_CODES
from gpu_fryer.slurm.commands import SlurmError
from gpu_fryer.sweep.directory import SweepDirectory, lock
from gpu_fryer.sweep.launcher import Launcher
from gpu_fryer.sweep.progress import SweepProgress


@click.command(context_settings=HELP)
@click.argument("path", metavar="DIR", type=PATH)
@json_flag
def command(path: Path, json: bool) -> int:
    """Cancel the pending and running jobs of the sweep in DIR, and name those that had already
    finished. The exit code is 0 once none is left, and otherwise 3."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    if SweepDirectory.holds_a_sweep(network := SweepDirectory.open(path).network_path):
        path = network  # the burns have all ended
    owner = SweepDirectory.holds_a_sweep(path) and lock(path)
    directory = SweepDirectory.open(path)
    try:
        if Launcher(
            directory, SweepProgress(json, redraws=False, cancelled_fd=1), owner=owner
        ).cancel():
            return 0
        left = hostlist.fold(job.node for job in directory.state.jobs if not job.over)
        print_error(f"Slurm still lists the jobs on {left}")
    except (SlurmError, OSError) as error:
        print_error(f"the jobs could not be cancelled: {error}")
    return EXIT_CODES["inconclusive"]
