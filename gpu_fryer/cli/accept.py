"""`gpu-fryer accept`."""

import signal
from pathlib import Path
from typing import Any

import click
import msgspec

from gpu_fryer import hostlist
from gpu_fryer.cli import sweep
from gpu_fryer.cli.fleet import show
from gpu_fryer.cli.options import HELP, PATH
from gpu_fryer.cli.outputs import uses_screen
from gpu_fryer.errors import BadCommand
from gpu_fryer.fleet.view import summarize
from gpu_fryer.output import text
from gpu_fryer.records.conclusions import EXIT_CODES
from gpu_fryer.slurm import commands as slurm
from gpu_fryer.sweep.accept import Acceptance
from gpu_fryer.sweep.directory import SweepDirectory
from gpu_fryer.sweep.network import burn_and_test
from gpu_fryer.sweep.progress import SweepProgress

_OURS = ("out", "nodes", "nodes_file", "reservation", "rerun")


@click.command(
    context_settings=HELP,
    params=[
        click.Argument(["names"], metavar="NODES", type=hostlist.expand),
        click.Argument(["out"], metavar="DIR", type=PATH),
        *(param for param in sweep.command.params if param.name not in _OURS),
    ],
)
def command(names: list[str], out: Path, burn_arguments: tuple[str, ...], **options: Any) -> int:
    """Burn new or repaired nodes, which are drained, before any user's job can reach them.

    Those that pass go into service, with their standing faults cleared. The others stay drained.
    It needs an operator's rights in Slurm, and has the sweep's options and exit codes.
    """
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    progress = SweepProgress(options["json"], redraws=uses_screen(options, fd=2))
    try:
        names = hostlist.match_names(slurm.nodes(), names)
        acceptance = Acceptance(names, out, progress.note)
        acceptance.reserve()
    except (slurm.SlurmError, OSError) as error:
        raise BadCommand(f"{hostlist.fold(names)} cannot be reserved: {error}") from error
    options |= {
        "nodes": [names],
        "nodes_file": None,
        "rerun": False,
        "reservation": acceptance.reservation,
    }
    try:
        return _accept(acceptance, out, list(burn_arguments), options, progress)
    except slurm.SlurmError as error:
        progress.note(f"Slurm does not answer, so run this again: {error}")
        return EXIT_CODES["inconclusive"]


def _accept(
    acceptance: Acceptance,
    out: Path,
    words: list[str],
    options: dict[str, Any],
    progress: SweepProgress,
) -> int:
    try:
        directory = sweep.open_directory(out, words, options, progress)
    except (BadCommand, click.ClickException, KeyboardInterrupt):
        if not SweepDirectory.holds_a_sweep(out):
            acceptance.drain_again({}, set())
            acceptance.release()
        raise
    fleet = burn_and_test(directory, progress, drain=False)
    progress.close()
    if not all(job.over for job in directory.state.jobs):
        return show(fleet, options)
    fleet = summarize(acceptance.apply_results(directory, fleet.rows))
    released, states = acceptance.release(), acceptance.states()
    if options["json"]:
        for node in states:
            reason = node.reason if node.is_out_of_service else None
            line = {"type": "node_state", "node": node.name, "state": node.state, "reason": reason}
            click.echo(msgspec.json.encode(line))
    exit_code = show(fleet, options)
    if not options["json"]:
        said = (f"{n.name}: {n if n.is_out_of_service else 'in service'}" for n in states)
        click.echo(text.encode(["", *said]), nl=False)
    passed = {row.node for row in fleet.rows if row.status == "healthy" and not row.is_drill}
    kept_out = any(node.is_out_of_service and node.name in passed for node in states)
    return exit_code or (EXIT_CODES["inconclusive"] if kept_out or not released else 0)
