"""`gpu-fryer clear`."""

from typing import Any

import click
import msgspec

from gpu_fryer.cli import arguments, status
from gpu_fryer.cli.options import HELP, NOT_JUDGING, finding_options, flag, print_error, value
from gpu_fryer.errors import BadCommand
from gpu_fryer.output import text
from gpu_fryer.output.dispatcher import Dispatcher
from gpu_fryer.records.codes import Code
from gpu_fryer.records.conclusions import EXIT_CODES
from gpu_fryer.state import clearing
from gpu_fryer.state.history import History
from gpu_fryer.state.last_burns import LastBurns
from gpu_fryer.state.store import Store
from gpu_fryer.supervision.status_run import StatusRun
from gpu_fryer.supervision.supervisor import supervise

_MAX_REASON_CHARS = 1000


def _reason(words: str) -> str:
    if not 0 < len(words := text.printable(" ".join(words.split()))) <= _MAX_REASON_CHARS:
        raise ValueError(f"it needs from 1 to {_MAX_REASON_CHARS} characters")
    return words


@click.command(context_settings=HELP)
@click.argument("named", metavar="[GPU]...", type=arguments.gpus, nargs=-1)
@flag("--node", "Clear the node's own faults, and those of cards that are missing from it.")
@value("--reason", "TEXT", _reason, "What was repaired, or a ticket's number.", required=True)
@finding_options
def command(named: tuple[list[str], ...], node: bool, reason: str, **options: Any) -> int:
    """Clear the faults that earlier burns found. A GPU is an index, a UUID, or "all".
    gpu-fryer history shows when and why.

    The exit code is 0 if they were cleared, and 3 if the state could not be changed.
    """
    entries = [entry for given in named for entry in given]
    if not (entries or node):
        raise BadCommand("name the GPUs to clear (indices, UUIDs or all), or pass --node")
    settings = status.settings_for(options | NOT_JUDGING)
    if not settings.state_dir:
        raise BadCommand(
            "there is no state directory: set HOME or XDG_STATE_HOME, or pass --state-dir"
        )
    verdict = supervise(StatusRun, settings, dispatcher := Dispatcher())
    if any(finding.code is Code.INTERRUPTED for finding in verdict.findings):
        raise click.Abort
    store = Store(settings.state_dir, settings.run.simulated)
    last_burns, history = LastBurns(store, settings.run.host), History(store)
    cleared: dict[clearing.Target, list[str]] = {}
    try:
        targets = list(clearing.gpu_targets(entries, dispatcher.evidence, store))
        targets += clearing.node_targets(dispatcher.evidence, last_burns) if node else []
        for target in dict.fromkeys(targets):
            cleared[target] = clearing.clear(target, reason, last_burns, history)
    except OSError as error:
        print_error(f"the faults in {store.directory} could not be cleared: {error}")
        return EXIT_CODES["inconclusive"]

    done = {target: codes for target, codes in cleared.items() if codes}
    whole = {target.gpu_idx for target in cleared if not target.only_the_nodes}
    left = [
        index
        for index, gpu in dispatcher.evidence.gpus.items()
        if index not in whole and gpu.last_burn
        if any(not (node and fault.of_the_node) for fault in gpu.last_burn.faults)
    ]
    if options["json"]:
        gpus = [{"gpu_idx": t.gpu_idx, "uuid": t.uuid, "codes": codes} for t, codes in done.items()]
        line = {"type": "cleared", "reason": reason, "gpus": gpus, "still_failed": left}
        click.echo(msgspec.json.encode(line))
        return 0
    lines = [f"Cleared {', '.join(codes)} on {_name(target)}" for target, codes in done.items()]
    lines = lines or [f"There was nothing to clear in {store.directory}"]
    lines += [f"Faults still stand against GPU {', '.join(map(str, left))}"] if left else []
    click.echo(text.encode(lines), nl=False)
    return 0


def _name(target: clearing.Target) -> str:
    uuid = text.full_uuid(target.uuid)
    return uuid if target.gpu_idx is None else f"GPU {target.gpu_idx} ({uuid})"
