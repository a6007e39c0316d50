"""`gpu-fryer network`."""

import os
import random
import socket
from contextlib import suppress
from typing import Any

import click

from gpu_fryer import hostlist
from gpu_fryer.checks import STATUS_CHECKS
from gpu_fryer.cli import arguments
from gpu_fryer.cli.options import HELP, node_options, run_of, settings_of, value
from gpu_fryer.cli.outputs import (
    record_option,
    record_sinks,
    require_distinct,
    verdict_file_option,
)
from gpu_fryer.network import limits, placement
from gpu_fryer.network.placement import Placement
from gpu_fryer.output.dispatcher import Dispatcher
from gpu_fryer.output.one_line import VerdictFile
from gpu_fryer.output.state_writer import NodeWriter, StateWriter
from gpu_fryer.output.stdout import FORMATS, NETWORK_TEXT, Printer
from gpu_fryer.records.network_events import MAX_NODES, NetworkPlace
from gpu_fryer.slurm import commands as slurm
from gpu_fryer.state.store import store_for
from gpu_fryer.supervision.network_run import NetworkRun
from gpu_fryer.supervision.supervisor import supervise


@click.command(context_settings=HELP)
@value("--rendezvous", "HOST:PORT", placement.address, "Where rank 0 listens.")
@value("--node-count", "N", click.IntRange(1, MAX_NODES), "How many nodes take part.")
@value("--node-rank", "I", click.IntRange(min=0), "This node's number, from 0.")
@value("--nodes", "LIST", hostlist.expand, "All the nodes, in place of those three options.")
@value("--run-id", "TEXT", str.strip, "Only nodes with the same text can join.")
@value("--rails", "LIST", arguments.rails, "RDMA devices or interfaces. The default: each GPU's.")
@value(
    "--join-wait", "TIME", arguments.seconds, "For the other nodes.", default=f"{limits.JOIN_S:g}"
)
@record_option
@verdict_file_option
@node_options
def command(**options: Any) -> int:
    """Test each rail between the nodes, with every byte checked, and name the node and rail that
    is bad. Start it once on each node. The exit codes are those of the burn.

    \b
    srun --nodes=16 --ntasks-per-node=1 --gres=gpu:8 gpu-fryer network
    pdsh -w 'gpu[01-16]' gpu-fryer network --nodes 'gpu[01-16]'
    """
    require_distinct(options["record"], options["verdict_file"])
    placed = _placement(options)
    run = run_of(
        options,
        duration_s=0,
        checks=STATUS_CHECKS,
        burn_s=0,
        seed=random.getrandbits(31),
        network=NetworkPlace(placed.rank, placed.node_count),
    )
    settings = settings_of(
        options, run, placement=placed, rails=options["rails"] or (), join_s=options["join_wait"]
    )
    dispatcher = Dispatcher()
    dispatcher.sinks += record_sinks(options, settings, dispatcher.warn, dispatcher.warn)
    if store := store_for(settings.state_dir, run):
        dispatcher.sinks.append(NodeWriter(store, dispatcher.warn, StateWriter.close_timeout_s))
    form = FORMATS["json"] if options["json"] else NETWORK_TEXT
    dispatcher.sinks.append(Printer(form, dispatcher.warn))
    if options["verdict_file"]:
        dispatcher.sinks.append(VerdictFile(options["verdict_file"], dispatcher.warn))
    return supervise(NetworkRun, settings, dispatcher).exit_code


def _placement(options: dict[str, Any]) -> Placement:
    given = Placement(
        rank=-1 if options["node_rank"] is None else options["node_rank"],
        node_count=options["node_count"] or 0,
        rendezvous=options["rendezvous"],
        names=options["nodes"],
        run_id=options["run_id"] or "",
    )
    in_slurm = os.environ.get("SLURMD_NODENAME")
    name = (options["hostname"] or "").strip() or in_slurm or socket.gethostname()
    placed = placement.place(given, name, os.environ)
    if in_slurm and placed.node_count > 1 and (at := placed.rendezvous) and not given.rendezvous:
        try:
            socket.getaddrinfo(*at)
        except (OSError, UnicodeError):  # Slurm's name for a node need not be a host name
            with suppress(slurm.SlurmError, slurm.NoSlurm):
                return placed._replace(rendezvous=at._replace(host=slurm.address_of(at.host)))
    return placed
