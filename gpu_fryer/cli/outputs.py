"""The options that choose outputs. Each one's library is imported only if it is asked for."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from gpu_fryer.cli.options import PATH, value
from gpu_fryer.errors import BadCommand
from gpu_fryer.files import is_stream
from gpu_fryer.output import text
from gpu_fryer.output.dispatcher import Dispatcher
from gpu_fryer.output.record_file import RecordFile
from gpu_fryer.output.sink import Sink, Warn
from gpu_fryer.output.stdout import FORMATS, QUIET, Printer
from gpu_fryer.planning.settings import Settings
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import Ended, Incident
from gpu_fryer.records.schema import FIRST_BYTES
from gpu_fryer.state import record_files
from gpu_fryer.units import MIB

prometheus_option = value(
    "--prometheus", "FILE", PATH, "Write metrics for node-exporter's textfile collector."
)
record_option = value("--record", "FILE", PATH, "Where this run's record goes.")
verdict_file_option = value(
    "--verdict-file", "FILE", PATH, "Write the verdict as one line, as to /dev/termination-log."
)


def record_sinks(
    options: dict[str, Any], settings: Settings, warn: Warn, warn_of_default: Warn
) -> Iterator[Sink]:
    """`warn_of_default` is for a record whose place the user did not choose."""
    run = settings.run
    if destination := record_files.destination(options["record"], settings.state_dir, run):
        run.record = text.printable(str(destination.path.absolute()))
        yield RecordFile(destination, warn if destination.given else warn_of_default)
    else:
        warn_of_default("no record is kept: set HOME or XDG_STATE_HOME, or pass --state-dir")


def file_options(command: Any) -> Any:
    command = value("--html", "FILE", PATH, "Write a report for people and vendors.")(command)
    return prometheus_option(command)


def file_sinks(options: dict[str, Any], warn: Warn, live: bool) -> Iterator[Sink]:
    if options["prometheus"]:
        from gpu_fryer.output.metrics import MetricsFile

        yield MetricsFile(options["prometheus"], warn, live)
    if options["html"]:
        from gpu_fryer.output.html.page import HtmlFile

        yield HtmlFile(options["html"], warn)


def require_distinct(*paths: str | Path | None) -> None:
    """Or one output would replace another, or the record that it is made from."""
    real = [os.path.realpath(path) for path in paths if path]
    if twice := next((path for path in real if real.count(path) > 1 and path != os.devnull), None):
        raise BadCommand(
            f"{twice} is named twice: the record and each output need a file of their own"
        )


def require_no_record(*outputs: Path | None) -> None:
    """As in `report --html *.jsonl`, where the page's name was forgotten."""
    for path in filter(None, outputs):
        with suppress(OSError):
            if not is_stream(path) and path.is_file():
                with path.open("rb") as file:
                    if FIRST_BYTES in file.read(MIB):
                        raise BadCommand(f"{path} holds a record, and an output would replace it")


def replace_old_metrics(argv: list[str], message: str) -> None:
    """After a command that could not run. Or a typo in a cron job would leave its last pass up."""
    words = [word for argument in argv for word in argument.split("=", argument.startswith("--"))]
    after = dict(pairwise(words))
    path = after.get("--prometheus") or os.environ.get("GPU_FRYER_PROMETHEUS")
    if not path or path.startswith("--"):
        return
    require_distinct(path, after.get("--record") or os.environ.get("GPU_FRYER_RECORD"))
    dispatcher = Dispatcher()
    dispatcher.sinks += file_sinks(
        {"prometheus": PATH(path), "html": None}, dispatcher.warn, live=False
    )
    dispatcher.emit(Incident(None, Code.BAD_COMMAND, message))
    dispatcher.emit(Ended(time.time()))
    dispatcher.conclude()
    dispatcher.close()


def uses_screen(options: dict[str, Any], fd: int = 1) -> bool:
    plain = options["json"] or options.get("quiet") or os.environ.get("TERM") in ("dumb", "unknown")
    return os.isatty(fd) and not plain


def stdout_sink(options: dict[str, Any], warn: Warn) -> Sink:
    if uses_screen(options):
        from gpu_fryer.output.screen.live import Screen

        return Screen(warn)
    return Printer(
        QUIET if options.get("quiet") else FORMATS["json" if options["json"] else "text"], warn
    )
