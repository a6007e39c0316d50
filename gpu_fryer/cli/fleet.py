"""What `report` and `sweep` share: naming nodes, and showing the fleet view."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from gpu_fryer import hostlist
from gpu_fryer.cli import arguments
from gpu_fryer.cli.options import print_error, value
from gpu_fryer.files import replace_file
from gpu_fryer.fleet.view import Fleet
from gpu_fryer.output.fleet import fleet_text
from gpu_fryer.output.sink import write_all
from gpu_fryer.output.stdout import json_line
from gpu_fryer.output.text import encode
from gpu_fryer.units import MIB, size_text

_MAX_LIST_BYTES = 16 * MIB


def _listed_in(path: str) -> list[str]:
    try:
        with click.open_file(arguments.path(path), encoding="utf-8-sig") as file:
            text = file.read(_MAX_LIST_BYTES + 1)
    except (OSError, UnicodeDecodeError) as error:
        raise ValueError(f"{path} cannot be read as UTF-8 text: {error}") from error
    if len(text) > _MAX_LIST_BYTES:
        raise ValueError(f"{path} is larger than {size_text(_MAX_LIST_BYTES)}")
    return hostlist.expand(text)


def _listed(text: str) -> list[str]:
    """As with sbatch, a slash makes it the name of a file."""
    return _listed_in(text) if "/" in text else hostlist.expand(text)


def nodes_options(command: Any) -> Any:
    command = value("--nodes-file", "FILE", _listed_in, "The same, from a file.")(command)
    return value("--nodes", "LIST", _listed, "The nodes, as in 'gpu[01-64]'.", multiple=True)(
        command
    )


def nodes_of(options: dict[str, Any]) -> list[str]:
    lists = [*options["nodes"], options["nodes_file"] or []]
    return list(dict.fromkeys(node for nodes in lists for node in nodes))


@contextmanager
def _writing(what: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        print_error(f"warning: {what} cannot be written: {error}")


def show(fleet: Fleet, options: dict[str, Any]) -> int:
    """Returns the exit code, which an output that fails does not change."""
    path: Path | None
    if path := options["prometheus"]:
        from gpu_fryer.output.fleet.fleet_metrics import render

        with _writing(path):
            replace_file(path, render(fleet), shared=True)
    if path := options["html"]:
        from gpu_fryer.output.html.template import fill

        with _writing(path):
            replace_file(path, fill("fleet.html", fleet=fleet, text=fleet_text))
    with _writing("standard output"):
        if options["json"]:
            for line in (*fleet.rows, *fleet.models, fleet.summary):
                write_all(1, json_line(line))
        else:
            write_all(1, encode(fleet_text.lines(fleet)))
    return fleet.exit_code
