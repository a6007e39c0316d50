"""`gpu-fryer describe`."""

from typing import Any

import click
import msgspec

from gpu_fryer.cli import status
from gpu_fryer.cli.options import HELP, node_options, print_error
from gpu_fryer.output import description_text, summary, text
from gpu_fryer.output.dispatcher import Dispatcher
from gpu_fryer.records.conclusions import EXIT_CODES
from gpu_fryer.supervision.status_run import StatusRun
from gpu_fryer.supervision.supervisor import supervise
from gpu_fryer.verdict.expectation import describe


@click.command(context_settings=HELP)
@node_options
def command(**options: Any) -> int:
    """Print this node as commented TOML. Run it on a good node, and give the file to --expect.

    \b
    gpu-fryer describe >/etc/gpu-fryer/node.toml
    """
    settings, dispatcher = status.settings_for(options), Dispatcher()
    verdict, evidence = supervise(StatusRun, settings, dispatcher), dispatcher.evidence
    worst = f"{summary.banner(verdict)}: {verdict.findings[0].message}" if verdict.findings else ""
    if not evidence.gpus or not all(gpu.sensors.answered_s for gpu in evidence.gpus.values()):
        print_error(f"this node cannot be described: {worst}")
        return verdict.exit_code or EXIT_CODES["inconclusive"]
    if verdict.status != "healthy":
        print_error(f"warning: this is not a good node to describe: {worst}")
    if why := verdict.not_checked.get("RDMA ports"):
        print_error(f"warning: its rails are left out: {why}")
    description = describe(evidence)
    if options["json"]:
        click.echo(msgspec.json.encode({"type": "description", **msgspec.to_builtins(description)}))
    else:
        name = text.drill_mark(verdict.simulated, None) + settings.run.host
        click.echo(text.encode(description_text.lines(description, name)), nl=False)
    return 0
