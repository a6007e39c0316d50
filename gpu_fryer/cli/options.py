"""What the commands share: how an option is declared, and the options that find the GPUs."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from gpu_fryer import __version__
from gpu_fryer.cli import arguments
from gpu_fryer.host import boot
from gpu_fryer.output import text
from gpu_fryer.planning.settings import Settings
from gpu_fryer.records.events import Run
from gpu_fryer.sensors.simulated import MAX_GPUS
from gpu_fryer.state.store import default_state_dir

Decorator = Callable[[Any], Any]

HELP = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
PATH = arguments.path


def print_error(message: str) -> None:
    with suppress(OSError):
        os.write(2, text.encode([f"gpu-fryer: {message}"]))


def _option(name: str, help: str, **more: Any) -> Decorator:
    variable = "GPU_FRYER_" + name.removeprefix("--").upper().replace("-", "_")
    return click.option(name, envvar=variable, help=help, **more)


def flag(name: str, help: str) -> Decorator:
    return _option(name, help, is_flag=True)


def value(name: str, metavar: str, kind: Any, help: str, **more: Any) -> Decorator:
    return _option(name, help, metavar=metavar, type=kind, show_default=True, **more)


json_flag = flag("--json", "Print JSON lines, and nothing else, on stdout.")
state_dir_option = value(
    "--state-dir", "DIR", PATH, "For records and standing faults: $XDG_STATE_HOME/gpu-fryer."
)
_JUDGING_OPTIONS = (
    value(
        "--gpus", "LIST", arguments.gpus, "Indices or ranges (0-3), UUIDs, or all.", multiple=True
    ),
    value("--expect-gpus", "N", click.IntRange(min=1), "Fewer GPUs is unhealthy."),
    value("--expect", "FILE", arguments.description, "A node that differs from it is unhealthy."),
    flag("--tolerate-software-throttling", "Pass software thermal slowdown if the speed holds."),
)
_FINDING_OPTIONS = (
    state_dir_option,
    value("--hostname", "NAME", str, "The node's name, where a container has another."),
    value(
        "--nvml-lib-path",
        "PATH",
        os.path.expanduser,
        "The NVML library, in place of libnvidia-ml.so.1.",
    ),
    value("--simulate", "N", click.IntRange(1, MAX_GPUS), "Use N simulated GPUs, on the CPU."),
    value("--host-root", "DIR", arguments.directory, "Where the host's proc, sys and dev are."),
    json_flag,
)
NOT_JUDGING = {
    "gpus": (),
    "expect_gpus": None,
    "expect": None,
    "tolerate_software_throttling": False,
}
"""The values for a command that has only the options that find the node's GPUs and state."""


def finding_options(command: Any) -> Any:
    for option in reversed(_FINDING_OPTIONS):
        command = option(command)
    return command


def node_options(command: Any) -> Any:
    command = finding_options(command)
    for option in reversed(_JUDGING_OPTIONS):
        command = option(command)
    return command


def host_root_of(options: dict[str, Any]) -> Path | None:
    """A simulated run reads the node's hardware only from a root that was given."""
    return options["host_root"] or (None if options["simulate"] else Path("/"))


def run_of(options: dict[str, Any], duration_s: int, **more: Any) -> Run:
    # A simulated burn reads standing faults only if asked to, so that drills can be repeated.
    reads_default = not (options["simulate"] and (duration_s or more.get("network")))
    state_dir = options["state_dir"] or (default_state_dir() if reads_default else None)
    root = host_root_of(options)
    found_by = {
        "--simulate": options["simulate"],
        "--nvml-lib-path": options["nvml_lib_path"],
        "--hostname": (options["hostname"] or "").strip(),
        "--host-root": options["host_root"] and options["host_root"].absolute(),
        "--state-dir": state_dir and state_dir.absolute(),
    }
    return Run(
        duration_s=duration_s,
        state_dir=text.printable(str(state_dir.absolute())) if state_dir else None,
        node_options=[
            text.printable(str(word)) for pair in found_by.items() if pair[1] for word in pair
        ],
        version=__version__,
        host=(options["hostname"] or "").strip() or socket.gethostname(),
        slurm_node=os.environ.get("SLURMD_NODENAME"),
        started_at=datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        simulated=bool(options["simulate"]),
        uptime_s=boot.uptime_s(root) if root else None,
        boot_id=boot.boot_id(root) if root else None,
        machine_id=boot.machine_id(root) if root else None,
        expect=options["expect"],
        expect_gpus=options["expect_gpus"],
        tolerate_software_throttling=options["tolerate_software_throttling"],
        **more,
    )


def settings_of(options: dict[str, Any], run: Run, **more: Any) -> Settings:
    return Settings(
        run=run,
        gpus=[entry for given in options["gpus"] for entry in given] or None,
        expect_gpus=options["expect_gpus"],
        nvml_lib_path=options["nvml_lib_path"],
        simulate=options["simulate"],
        state_dir=options["state_dir"] or default_state_dir(),
        state_dir_named=bool(options["state_dir"]),
        host_root=options["host_root"] or Path("/"),
        hardware_root=host_root_of(options),
        **more,
    )
