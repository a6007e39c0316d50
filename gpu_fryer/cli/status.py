"""`gpu-fryer status`."""

from typing import Any

import click

from gpu_fryer.checks import STATUS_CHECKS
from gpu_fryer.cli.options import HELP, node_options, run_of, settings_of, value
from gpu_fryer.cli.outputs import file_sinks, prometheus_option
from gpu_fryer.errors import BadCommand
from gpu_fryer.output.dispatcher import Dispatcher
from gpu_fryer.output.state_writer import NodeWriter
from gpu_fryer.output.stdout import FORMATS, SUMMARY_ONLY, Printer
from gpu_fryer.planning.settings import Settings
from gpu_fryer.state.store import store_for
from gpu_fryer.supervision.status_run import StatusRun
from gpu_fryer.supervision.supervisor import supervise


@click.command(context_settings=HELP)
@value(
    "--format",
    "NAME",
    click.Choice(list(FORMATS), case_sensitive=False),
    "text, json, nagios or npd (node-problem-detector).",
    default="text",
)
@prometheus_option
@node_options
def command(**options: Any) -> int:
    """Say what the driver and the host know of the GPUs and the network ports now, and how the last
    burn went. This puts no load on the GPUs, and is safe on a busy node.

    The exit codes are those of the burn, or those that Nagios or node-problem-detector expects.
    """
    if options["json"] and options["format"] not in ("text", "json"):
        raise BadCommand(f"--json and --format {options['format']} ask for different outputs")
    name = "json" if options["json"] else options["format"]
    form, dispatcher = SUMMARY_ONLY if name == "text" else FORMATS[name], Dispatcher()
    settings = settings_for(options)
    dispatcher.sinks.append(Printer(form, dispatcher.warn))
    dispatcher.sinks += file_sinks(options | {"html": None}, dispatcher.warn, live=False)
    if store := store_for(settings.state_dir, settings.run):
        # Any user may run it, and need not be able to write there.
        dispatcher.sinks.append(NodeWriter(store, lambda message: None, close_timeout_s=1))
    return form.exit_code(supervise(StatusRun, settings, dispatcher))


def settings_for(options: dict[str, Any]) -> Settings:
    return settings_of(
        options, run_of(options, duration_s=0, checks=STATUS_CHECKS, burn_s=0, seed=0)
    )
