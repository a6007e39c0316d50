"""Starting a sweep in a directory, or resuming the one that is there."""

import os
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from gpu_fryer import hostlist
from gpu_fryer.errors import BadCommand
from gpu_fryer.files import replace_file
from gpu_fryer.fleet.view import view
from gpu_fryer.output import description_text, text
from gpu_fryer.slurm import commands as slurm
from gpu_fryer.sweep import outcome, submission
from gpu_fryer.sweep.directory import SweepDirectory, lock
from gpu_fryer.sweep.sweep_state import Job, Request, State
from gpu_fryer.sweep.tracker import Tracker


def _take(path: Path) -> None:
    path.mkdir(parents=True, exist_ok=True)
    if not lock(path):
        raise BadCommand(f"another launcher is following the sweep in {path}")


def _prepare(directory: SweepDirectory) -> SweepDirectory:
    for each in (directory.records, directory.logs):
        each.mkdir(exist_ok=True)
    directory.save()
    if expect := directory.state.request.expect:
        lines = description_text.lines(expect, "this sweep's nodes")
        replace_file(directory.description, text.encode(lines), shared=True)
    return directory


def start(
    path: Path, names: list[str], request: Request, known: dict[str, slurm.Node]
) -> SweepDirectory:
    submission.require_possible(path, request)
    wanted = set((request.partition or "").split(",")) - {""}
    if lacking := wanted - {name for node in known.values() for name in node.partitions}:
        raise BadCommand(f"Slurm has no partition {lacking.pop()}")
    if not names:
        if not wanted:
            raise BadCommand("name the nodes with --nodes, --nodes-file or --partition")
        members = [node for node in known.values() if wanted.intersection(node.partitions)]
        # Not every site declares its GPUs to Slurm.
        with_gpus = [node for node in members if node.gpus] or members
        names = sorted((node.name for node in with_gpus), key=hostlist.natural)
    names = hostlist.match_names(known, names)
    if known.keys().isdisjoint(names):
        raise BadCommand(f"Slurm has none of these nodes: {hostlist.fold(names)[:200]}")
    _take(path)
    if any(
        each.name in ("records", "logs", "cancelled", SweepDirectory.STATE_FILE)
        and not _is_empty(each)
        for each in path.iterdir()
    ):
        raise BadCommand(f"{path} holds another sweep's files: use a new --out directory")
    jobs = [Job(node=name) for name in names]
    return _prepare(
        SweepDirectory(
            path,
            State(
                name=f"gpu-fryer-{os.urandom(4).hex()}",
                user=os.getuid(),
                request=request,
                jobs=jobs,
            ),
        )
    )


def _is_empty(path: Path) -> bool:
    return path.is_dir() and not any(path.iterdir())


def resume(
    path: Path, names: list[str], burn: list[str], changes: dict[str, Any], rerun: bool
) -> SweepDirectory:
    """How jobs are placed may change. What is tested may not, or the rows would not compare."""
    _take(path)
    directory = SweepDirectory.open(path)
    state, nodes = directory.state, [job.node for job in directory.state.jobs]
    if names and set(hostlist.match_names(nodes, names)) != set(nodes):
        raise BadCommand(
            f"{path} holds a sweep of {hostlist.fold(nodes)[:200]}: use a new --out directory"
        )
    if burn and burn != state.request.burn:
        its = " ".join(state.request.burn) or "none"
        raise BadCommand(
            f"{path} holds a sweep with other burn arguments ({its}): use a new --out directory"
        )
    state.request = replace(state.request, **changes)
    submission.require_possible(path, state.request)
    _prepare(directory)
    if rerun:
        Tracker(directory, directory.save).poll()
        _renew(directory)
    return directory


def _renew(directory: SweepDirectory) -> None:
    """Give each node that has ended without a pass another job. Its earlier files stay."""
    rows = {
        row.node: row
        for row in outcome.with_network(directory, view(outcome.rows_of(directory)).rows)
    }
    directory.state.jobs = [
        Job(node=job.node, attempt=job.attempt + 1, earlier_fault=outcome.fault_of(rows[job.node]))
        if job.over and rows[job.node].status != "healthy"
        else job
        for job in directory.state.jobs
    ]
    directory.save()
    directory.cancelled.unlink(missing_ok=True)
