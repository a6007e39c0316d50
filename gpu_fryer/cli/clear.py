"""`gpu-fryer clear`."""

from typing import Any

import click
import msgspec

from gpu_fryer.cli import arguments, status
from gpu_fryer.cli.options import HELP, NOT_JUDGING, finding_options, flag, print_error, value
from gpu_fryer.errors import BadCommand
from gpu_fryer.output import text
from gpu_fryer.output.dispatcher import Dispatcher
from gpu_fryer.planning.settings import Settings
from gpu_fryer.records.codes import Code
from gpu_fryer.records.conclusions import EXIT_CODES, Verdict
from gpu_fryer.state import clearing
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
@flag("--node", "Clear the node's own faults, and forget hardware that is missing from it.")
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
    verdict = _status(settings, dispatcher := Dispatcher())
    store = Store(settings.state_dir, settings.run.simulated)
    evidence, cleared = dispatcher.evidence, dict[clearing.Target, list[str]]()
    try:
        clearer = clearing.Clearer(store, evidence, reason)
        targets = list(clearing.gpu_targets(entries, evidence, store))
        for target in dict.fromkeys([*targets, *(clearer.node_targets() if node else [])]):
            cleared[target] = clearer.gpu(target)
        of_the_node = clearer.node() if node else []
    except OSError as error:
        print_error(f"the faults in {store.directory} could not be cleared: {error}")
        return EXIT_CODES["inconclusive"]

    done = {target: codes for target, codes in cleared.items() if codes}
    left = _still_failed(settings) if verdict.status == "unhealthy" else []
    if options["json"]:
        line = {
            "type": "cleared",
            "reason": reason,
            "gpus": [{"gpu_idx": t.gpu_idx, "uuid": t.uuid, "codes": c} for t, c in done.items()],
            "node": of_the_node,
            "still_failed": [index for index in left if index is not None],
        }
        click.echo(msgspec.json.encode(line))
        return 0
    lines = [f"Cleared {', '.join(codes)} on {_name(target)}" for target, codes in done.items()]
    lines += [f"Cleared {', '.join(of_the_node)} on the node"] if of_the_node else []
    lines = lines or [f"There was nothing to clear in {store.directory}"]
    if whose := ", ".join("the node" if index is None else f"GPU {index}" for index in left):
        lines.append(f"Faults still stand against {whose}")
    click.echo(text.encode(lines), nl=False)
    return 0


def _status(settings: Settings, dispatcher: Dispatcher) -> Verdict:
    verdict = supervise(StatusRun, settings, dispatcher)
    if any(finding.code is Code.INTERRUPTED for finding in verdict.findings):
        raise click.Abort
    return verdict


def _still_failed(settings: Settings) -> list[int | None]:
    findings = _status(settings, Dispatcher()).findings
    return list(dict.fromkeys(f.gpu_idx for f in findings if f.severity == "unhealthy"))


def _name(target: clearing.Target) -> str:
    uuid = text.full_uuid(target.uuid)
    return uuid if target.gpu_idx is None else f"GPU {target.gpu_idx} ({uuid})"
