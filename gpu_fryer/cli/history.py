"""`gpu-fryer history`."""

import signal
from pathlib import Path

import click
import msgspec

from gpu_fryer.cli.options import HELP, json_flag, print_error, state_dir_option, value
from gpu_fryer.errors import BadCommand
from gpu_fryer.output import history_text, text
from gpu_fryer.records.conclusions import EXIT_CODES
from gpu_fryer.state import known_node
from gpu_fryer.state.history import History
from gpu_fryer.state.store import Store, default_state_dir


@click.command(context_settings=HELP)
@click.argument("uuids", metavar="[UUID]...", nargs=-1)
@value("--last", "N", click.IntRange(min=1), "How many runs to list for each GPU.", default=10)
@click.option("--simulated", is_flag=True, help="Show simulated GPUs, and not real ones.")
@state_dir_option
@json_flag
def command(
    uuids: tuple[str, ...], last: int, simulated: bool, state_dir: Path | None, json: bool
) -> int:
    """Show each GPU's speed, temperature and verdict over past runs. UUID, or the start of one,
    picks a GPU. JSON has every run."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if not (state_dir := state_dir or default_state_dir()):
        raise BadCommand(
            "there is no state directory: set HOME or XDG_STATE_HOME, or pass --state-dir"
        )
    store = Store(state_dir, simulated)
    stored = History(store)
    wanted = tuple(uuid.strip().lower().removeprefix("gpu-") for uuid in uuids) or ("",)
    found, exit_code = [uuid for uuid in stored.uuids() if uuid.lower().startswith(wanted)], 0
    if not found:
        whose = f" of {' or '.join(uuids)}" if uuids else ""
        hint = "" if simulated else " (for simulated GPUs, pass --simulated)"
        print_error(f"{store.directory} holds no run{whose}{hint}")
    elif simulated and not json:
        click.echo("SIMULATED: these GPUs were simulated on the CPU.")
    for uuid in found:
        try:
            past = stored.past(uuid)
        except OSError as error:
            print_error(str(error))
            exit_code = EXIT_CODES["inconclusive"]
            continue
        if json and uuid.startswith(known_node.PREFIX):
            line = {"type": "node_history", "name": uuid, "simulated": simulated}
            click.echo(msgspec.json.encode(line | {"clears": past.clears}))
        elif json:
            line = {"type": "history", "uuid": uuid, "simulated": simulated}
            click.echo(msgspec.json.encode(line | {"runs": past.points, "clears": past.clears}))
        else:
            click.echo(text.encode(history_text.lines(uuid, past, last)), nl=False)
    return exit_code
