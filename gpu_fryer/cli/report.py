"""`gpu-fryer report`."""

import itertools
import os
import signal
from pathlib import Path
from typing import Any

import click

from gpu_fryer.cli.fleet import nodes_of, nodes_options, show
from gpu_fryer.cli.options import HELP, PATH, json_flag
from gpu_fryer.cli.outputs import (
    file_options,
    file_sinks,
    require_distinct,
    require_no_record,
    stdout_sink,
)
from gpu_fryer.errors import BadCommand
from gpu_fryer.fleet import files
from gpu_fryer.fleet.collector import FleetCollector
from gpu_fryer.logs.reader import ParsedRun, Reader
from gpu_fryer.output.dispatcher import Dispatcher
from gpu_fryer.output.text import printable
from gpu_fryer.records.codes import Code
from gpu_fryer.sweep import outcome
from gpu_fryer.sweep.directory import SweepDirectory


def _existing(text: str) -> Path:
    if text != "-" and not os.path.lexists(path := PATH(text)):
        raise ValueError(f"{path} does not exist")
    return PATH(text)


@click.command(context_settings=HELP)
@click.argument(
    "paths",
    metavar="RECORD...",
    nargs=-1,
    required=True,
    type=_existing,
)
@json_flag
@file_options
@nodes_options
def command(paths: tuple[Path, ...], **options: Any) -> int:
    """Judge a saved record, whole or cut off. Give - to read it from standard input.

    Several records, a directory, or a log of several runs gives the fleet view. A node that is
    named with --nodes and has no record is inconclusive. The exit codes are those of the burn.
    """
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    outputs = [path for path in (options["html"], options["prometheus"]) if path]
    for path in paths if outputs else []:
        require_distinct(path, *outputs)
    require_no_record(*outputs)
    collector, nodes = FleetCollector(), nodes_of(options)
    if len(paths) > 1 or paths[0].is_dir():
        _gather(paths, collector)
    elif dispatcher := _read_one(paths[0], collector, options, always_a_fleet=bool(nodes)):
        if run := dispatcher.evidence.run:  # the path in the record is one on its node
            run.record = None if paths[0] == Path("-") else printable(str(paths[0]))
        # It joins only now, as it is to show the closing lines alone.
        dispatcher.sinks.append(stdout_sink(options, dispatcher.warn))
        try:
            return dispatcher.conclude().exit_code
        finally:
            dispatcher.close()
    collector.expect(nodes)
    if not (fleet := collector.view()).rows:
        raise BadCommand(f"there is no record in {', '.join(map(str, paths))}")
    return show(fleet, options)


def _gather(paths: tuple[Path, ...], collector: FleetCollector) -> None:
    named, found = [], []
    for path in paths:
        if SweepDirectory.holds_a_sweep(path):
            _add_sweep(path, collector, alone=len(paths) == 1)
        elif path.is_dir():
            inside = list(collector.files_in(path))
            sweeps = [each.parent for each in inside if each.name == SweepDirectory.STATE_FILE]
            for sweep in (each for each in sweeps if each.parent not in sweeps):
                _add_sweep(sweep, collector)
            found += [each for each in inside if set(each.parents[:2]).isdisjoint(sweeps)]
        else:
            named.append(Path("/dev/stdin") if path == Path("-") else path)
    collector.add_files(named, found)


def _add_sweep(path: Path, collector: FleetCollector, alone: bool = False) -> None:
    try:
        directory = SweepDirectory.open(path)
        collector.rows += outcome.with_network(directory, outcome.rows_of(directory))
    except (BadCommand, OSError) as error:
        if alone:
            raise BadCommand(str(error)) from error
        collector.rows.append(files.unread(path, Code.NOT_READ, str(error)))


def _read_one(
    path: Path, collector: FleetCollector, options: dict[str, Any], always_a_fleet: bool
) -> Dispatcher | None:
    """A pipe cannot be read twice, so its first run is taken as if it were the only one."""
    dispatcher = Dispatcher()
    dispatcher.sinks += file_sinks(options, dispatcher.warn, live=False)
    reader = Reader(str(path), first=ParsedRun("", dispatcher.evidence, dispatcher.show))
    try:
        with os.fdopen(0, "rb") if path == Path("-") else path.open("rb") as file:
            runs = reader.runs(file)
            first_two = list(itertools.islice(runs, 2))
            if len(first_two) == 1 and not always_a_fleet:
                return dispatcher
            collector.rows.extend(
                files.row_for(s, path, (0, place))
                for place, s in enumerate(itertools.chain(first_two, runs))
                if s.evidence.run or s.label or len(first_two) > 1
            )
    except OSError as error:
        raise BadCommand(f"{path} cannot be read: {error.strerror}") from error
    return None
