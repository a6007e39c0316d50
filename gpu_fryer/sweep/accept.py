"""Burning drained nodes before any user's job can reach them, and returning those that pass."""

import os
import pwd
import shlex
import time
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

from gpu_fryer import hostlist
from gpu_fryer.errors import BadCommand
from gpu_fryer.files import replace_file
from gpu_fryer.fleet.rows import NodeRow
from gpu_fryer.logs.tails import tail_of
from gpu_fryer.output.text import drill_mark
from gpu_fryer.records.codes import Code
from gpu_fryer.slurm import commands as slurm
from gpu_fryer.slurm.drain_policy import REASON_PREFIX, stays_drained
from gpu_fryer.slurm.hook import RESERVATION_PREFIX
from gpu_fryer.state.clearing import user_name
from gpu_fryer.sweep import outcome, planning, submission
from gpu_fryer.sweep.directory import SweepDirectory
from gpu_fryer.sweep.launcher import Launcher
from gpu_fryer.sweep.progress import OnlyNotes
from gpu_fryer.sweep.sweep_state import Request

_SETTINGS = "GPU_FRYER_HOOK_SETTINGS"
# A job may have to wait for an Epilog's burn, and Slurm keeps a reservation until that has ended.
_CLEARING_WAIT_S, _RELEASE_WAIT_S = 300, 120


class Acceptance:
    """No job runs on a drained node, so a reservation takes the drain's place. If this process is
    killed, the reservation stays and keeps users off, and the same command goes on from there."""

    def __init__(self, names: list[str], out: Path, note: Callable[[str], None]) -> None:
        self._nodes, self._out, self._note = hostlist.fold(names), out, note
        self.reservation = f"{RESERVATION_PREFIX}{zlib.crc32(self._nodes.encode())}"
        self._before_file = out / "drained-before"
        self._before: dict[str, str] = {}
        """Why each node was drained."""

    def reserve(self) -> None:
        if self.reservation not in slurm.reservations():
            if SweepDirectory.holds_a_sweep(self._out):
                raise BadCommand(f"{self._out} already holds a sweep. Use a new directory.")
            nodes = slurm.nodes(self._nodes).values()
            lines = [f"{node.name} {node.reason}\n" for node in nodes if node.is_out_of_service]
            replace_file(self._before_file, "".join(lines).encode(), durable=True)
            slurm.reserve(self.reservation, self._nodes, pwd.getpwuid(os.getuid()).pw_name)
        elif not self._before_file.exists():
            raise BadCommand(f"{self.reservation} holds these nodes: use the directory of its run")
        self._before = {
            node: reason
            for node, _, reason in (
                line.partition(" ") for line in self._before_file.read_text().splitlines()
            )
        }
        for node in (
            slurm.nodes(self._nodes).values() if not SweepDirectory.holds_a_sweep(self._out) else ()
        ):
            if node.is_out_of_service and node.name in self._before:
                slurm.resume(node.name)

    def apply_results(self, directory: SweepDirectory, rows: Sequence[NodeRow]) -> list[NodeRow]:
        """Clear the standing faults of the nodes that passed, and drain the others again."""
        passed = {
            row.node: row for row in map(outcome.without_standing_faults, rows) if self._passed(row)
        }
        refusals = (
            self._clear_faults(directory, [row for row in rows if row.node in passed])
            if passed
            else {}
        )
        for node, why in refusals.items():
            passed[node].find(Code.NOT_ACCEPTED, why)
        for job in directory.state.jobs:
            job.accepted = job.node in passed and job.node not in refusals
        directory.save()
        rows = [passed.get(row.node, row) for row in rows]
        reasons = {node: REASON_PREFIX + why for node, why in refusals.items()}
        for row in rows:
            if (fault := outcome.fault_of(row)) and not row.is_drill:
                reasons[row.node] = REASON_PREFIX + fault
        self.drain_again(reasons, set(passed) - set(refusals))
        return rows

    def _passed(self, row: NodeRow) -> bool:
        """A simulated burn answers only for a drain that a simulated fault caused."""
        rehearsal = self._before.get(row.node, "").startswith(REASON_PREFIX + drill_mark(True, []))
        return row.status == "healthy" and (not row.is_drill or (rehearsal and not row.injected))

    def _clear_faults(self, burned: SweepDirectory, rows: list[NodeRow]) -> dict[str, str]:
        """Each node does that itself, with the hook's settings. Returns why some could not."""
        nodes = [row.node for row in rows]
        with_faults = "|".join(
            row.node for row in rows if any(f.code.is_of_earlier_runs for f in row.findings)
        )
        words = ["slurm-hook", f"--accepted={burned.records}", f"--accepted-by={user_name()}"]
        script = f"""
            set -a; settings=${{{_SETTINGS}:-/etc/default/gpu-fryer}}
            [ ! -r "$settings" ] || . "$settings"
            {submission.find_command()}
            ! command -v "$command" >/dev/null || exec "$command" {shlex.join(words)}
            case $SLURMD_NODENAME in {with_faults or "''"})
                echo "gpu-fryer is not installed on it, so run gpu-fryer clear in the image"; exit 1
            esac
        """
        placement = burned.state.request
        request = Request(
            burn=[],
            duration_s=0,
            environment={name: os.environ[name] for name in [_SETTINGS] if name in os.environ},
            partition=placement.partition,
            reservation=self.reservation,
            account=placement.account,
            sbatch_options=placement.sbatch_options,
            command=shlex.join(["sh", "-c", script, "sh"]),
            wait_s=_CLEARING_WAIT_S,
        )
        path = self._out / f".clearing-{os.urandom(3).hex()}"
        directory = planning.start(path, nodes, request, slurm.nodes())
        Launcher(directory, OnlyNotes(json=False, redraws=False)).run()
        for job in directory.state.jobs:
            for line in tail_of(directory.log_of(job)) if job.state == "COMPLETED" else ():
                self._note(f"{job.node}: {line.removeprefix(REASON_PREFIX)}")
        return {
            job.node: "".join(tail_of(directory.log_of(job))[-1:]).removeprefix(REASON_PREFIX)
            or f"the job that clears its standing faults is {job.state}"
            for job in directory.state.jobs
            if job.state != "COMPLETED"
        }

    def drain_again(self, reasons: dict[str, str], admitted: set[str]) -> None:
        for node in slurm.nodes(self._nodes).values():
            reason = reasons.get(node.name) or self._before.get(node.name)
            if reason and node.name not in admitted and not stays_drained(node):
                slurm.drain(node.name, reason)

    def release(self) -> bool:
        """Returns whether the reservation is gone."""
        deadline = time.monotonic() + _RELEASE_WAIT_S
        while time.monotonic() < deadline:
            try:
                slurm.delete_reservation(self.reservation)
            except slurm.SlurmError:
                time.sleep(1)
            else:
                return True
        self._note(f"delete the reservation {self.reservation} once its jobs have ended")
        return False

    def states(self) -> list[slurm.Node]:
        return sorted(slurm.nodes(self._nodes).values(), key=lambda n: hostlist.natural(n.name))
