"""The command line. Each command is a module here with a `command`, imported only when it runs."""

import importlib
import os
import re
from contextlib import suppress

import click

from gpu_fryer.cli.options import print_error
from gpu_fryer.cli.outputs import replace_old_metrics
from gpu_fryer.errors import BadCommand, as_finding_error
from gpu_fryer.output.one_line import NAGIOS_UNKNOWN
from gpu_fryer.records.conclusions import EXIT_CODES

_NAMED = (
    "accept",
    "cancel",
    "clear",
    "describe",
    "history",
    "network",
    "report",
    "slurm-hook",
    "status",
    "sweep",
)
_EXIT_BAD_COMMAND = 2


def run(argv: list[str]) -> int:
    """Returns the exit code. The burn is the command that needs no name."""
    name, program = "burn", "gpu-fryer"
    if argv and argv[0] in _NAMED:
        name, program, argv = argv[0], f"{program} {argv[0]}", argv[1:]
    code = _EXIT_BAD_COMMAND
    words = " ".join(["--format", os.environ.get("GPU_FRYER_FORMAT", ""), *argv]).lower()
    if name == "status" and re.search(r"--format[ =]nagios", words):
        code = NAGIOS_UNKNOWN  # to Nagios, 2 would mean a failed GPU
    try:
        command = importlib.import_module(f"{__name__}.{name}".replace("-", "_")).command
        return int(command.main(list(argv), program, standalone_mode=False))
    except click.ClickException as error:
        message = error.format_message()
        variable = getattr(getattr(error, "param", None), "envvar", None)
        if variable and variable in os.environ:
            message += f" ({variable} is set)"
        if name == "burn" and (misplaced := set(argv) & set(_NAMED)):
            message += f" ({misplaced.pop()}, as a command, goes first)"
        if name in ("accept", "sweep") and isinstance(error, click.NoSuchOption):
            message += " (the sweep's options go before --, and the burn's after it)"
    except BadCommand as error:
        message = str(error)
    except click.Abort:
        code, message = EXIT_CODES["inconclusive"], "interrupted"
    except Exception as error:
        code, message = EXIT_CODES["inconclusive"], f"internal error: {as_finding_error(error)}"
    print_error(message)
    if name == "burn" and code == _EXIT_BAD_COMMAND:
        with suppress(Exception):  # the message above is the one that matters
            replace_old_metrics(argv, message)
    return code
