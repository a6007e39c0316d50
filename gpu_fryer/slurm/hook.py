"""Slurm's Prolog, Epilog and HealthCheckProgram."""

import time
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from gpu_fryer import hostlist
from gpu_fryer.output.one_line import fault_line
from gpu_fryer.output.text import full_uuid
from gpu_fryer.records.codes import Code
from gpu_fryer.records.conclusions import Finding
from gpu_fryer.slurm import commands as slurm
from gpu_fryer.slurm import drain_policy, gres, probes
from gpu_fryer.slurm.drain_policy import Unfit

RESERVATION_PREFIX = "gpu-fryer-accept-"
# `accept` is testing the node for these, and its job could not start if they drained it.
_OF_EARLIER_RUNS = {Code.LAST_BURN_INCOMPLETE, *(code for code in Code if code.is_of_earlier_runs)}
# Slurm ends a health check after 60 s.
_SECOND_TRY_BY_S = 20


class Hook:
    """Each method raises SlurmError or NoSlurm only if it needed Slurm."""

    def __init__(self, node: str, log: Callable[[str], None]) -> None:
        self._node, self._log = node, log

    def for_a_job(self, visible: str) -> Unfit | None:
        """Burn the job's GPUs, and no other: Slurm may give those to another job at any moment."""
        result = self._status()
        gpus = [gpu.info for gpu in result.evidence.gpus.values()]
        found = gres.job_gpus(visible, gpus, gres.configuration(), self._node)
        chosen = [info for info in found if info and info.uuid]
        findings, mark = result.findings, result.mark
        if len(chosen) == len(found):
            burn = probes.burn([full_uuid(info.uuid or "") for info in chosen])
            indices = [info.index for info in chosen]
            findings = [
                *(
                    f if f.gpu_idx is None else replace(f, gpu_idx=indices[f.gpu_idx])
                    for f in burn.findings
                ),
                *(f for f in findings if f.gpu_idx not in indices and f.severity == "unhealthy"),
            ]
            mark = burn.mark
        elif None in found and gpus and all(info.uuid for info in gpus):
            what = f"the job has GRES {visible}, and the driver does not list all of those"
            findings = [*findings, Finding.of(Code.MISSING_GPUS, what)]
        why = self._judge(findings, mark, held=False)
        if why:
            self._apply(slurm.nodes(self._node).get(self._node), why)
        return why

    def health_check(self) -> None:
        node = slurm.nodes(self._node).get(self._node)
        if not node or not node.gpus:
            return
        held, result = self._held_by_accept(), self._status()
        codes = {finding.code for finding in result.findings if finding.severity != "warning"}
        idle = node.state.startswith("drained")
        if (
            codes == {Code.LAST_BURN_INCOMPLETE}
            and idle
            and drain_policy.waits_for_the_driver(node)
        ):
            result = probes.burn(None)  # only a burn shows whether CUDA starts again
        why = self._judge(result.findings, result.mark, held)
        unknown = {Code.NODE_BUSY, Code.INTERNAL_ERROR, Code.INTERRUPTED, Code.CUT_OFF}
        if not why and any(finding.code in unknown for finding in result.findings):
            return
        if not why and Code.LAST_BURN_INCOMPLETE in codes and not idle:
            return
        if drain_policy.action(node, why):  # ask again, as an operator may have acted meanwhile
            self._apply(slurm.nodes(self._node).get(self._node), why)

    def _status(self) -> probes.Result:
        """A driver can be slow for a moment, so its silence counts only the second time."""
        began, result = time.monotonic(), probes.status()
        silent = any(finding.code is Code.SENSORS_SILENT for finding in result.findings)
        return probes.status() if silent and time.monotonic() - began < _SECOND_TRY_BY_S else result

    def _judge(self, findings: list[Finding], mark: str, held: bool) -> Unfit | None:
        problems = [finding for finding in findings if finding.severity != "warning"]
        if any(f.code in _OF_EARLIER_RUNS for f in problems) and (held or self._held_by_accept()):
            problems = [finding for finding in problems if finding.code not in _OF_EARLIER_RUNS]
        for finding in problems:
            if finding.code is not Code.NODE_BUSY:
                self._log(f"{mark}{finding.severity}: {fault_line(finding)}")
        return drain_policy.unfit(problems, mark, probes.cuda_starts)

    def _held_by_accept(self) -> bool:
        with suppress(slurm.SlurmError, slurm.NoSlurm, ValueError):
            return any(
                name.startswith(RESERVATION_PREFIX) and self._node in hostlist.expand(nodes)
                for name, nodes in slurm.reservations().items()
            )
        return False

    def _apply(self, node: slurm.Node | None, why: Unfit | None) -> None:
        match node and drain_policy.action(node, why):
            case "drain" if why:
                slurm.drain(self._node, why.reason)
                self._log(f"drained {self._node}: {why.reason}")
            case "undrain":
                slurm.undrain(self._node)
                self._log(
                    f"returned {self._node} to service, as its driver, fabric and rails are up"
                )
