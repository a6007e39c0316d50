"""What earlier runs add to this one's verdict, and the command that clears each GPU's faults."""

import shlex
from collections.abc import Iterator
from typing import get_args

from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.planning.precisions import flags_for
from gpu_fryer.planning.schedule import DEFAULT_CHECKS, MIN_DURATION_S
from gpu_fryer.records.codes import Code
from gpu_fryer.records.conclusions import Finding
from gpu_fryer.records.events import Check, Incident, Run, Scope
from gpu_fryer.units import MIB
from gpu_fryer.verdict.standing_faults import Standing, after, outcome_of, widest

_DEFAULT_TOLERANCE = 10
# The default budget is 90% of what is free, which is enough for a fault found in up to this share.
_DEFAULT_MEMORY_COVERS = 0.92


def standing_after(
    seen: GpuEvidence, found: list[Incident] | list[Finding], evidence: Evidence
) -> Standing:
    last = seen.last_burn
    before = Standing(last.faults, last.bit_error_runs) if last else Standing([], [])
    if not seen.run.stores_faults or not seen.gpu.uuid:
        return before
    return after(before, outcome_of(seen, found, evidence))


def earlier_incidents(seen: GpuEvidence, standing: Standing) -> Iterator[Incident]:
    if not (last := seen.last_burn):
        return
    if faults := [fault for fault in standing.faults if fault in last.faults]:
        said = (f"{fault.code}: {fault.message} ({fault.run})" for fault in faults)
        yield Incident(seen.gpu.index, Code.FAILED_EARLIER, "; ".join(said))
    if last.obstacle and not seen.run.duration_s:
        what = f"its last burn could not test it: {last.obstacle.code}: {last.obstacle.message}"
        yield Incident(seen.gpu.index, Code.LAST_BURN_INCOMPLETE, what)


def advise(findings: list[Finding], standing: dict[int, Standing], evidence: Evidence) -> None:
    """Add the command that clears it to each finding that stands after the run."""
    for finding in findings:
        whose = [
            (evidence.gpus[index], its)
            for index, its in standing.items()
            if finding.gpu_idx in (index, None) and _stands(finding, its)
        ]
        if whose and whose[0][1].must_be_replaced and finding.gpu_idx is not None:
            gpu = whose[0][0].gpu
            finding.command = _clear_command(whose[0][0].run, f"GPU-{gpu.mig_parent or gpu.uuid}")
            finding.action = (
                "It has had wrong bits or uncorrectable errors in two separate runs: replace it. "
                f"No pass clears the fault, and only this does: {finding.command}"
            )
        elif whose:
            needed = widest([fault for _, its in whose for fault in its.faults])
            seen = whose[0][0]
            how = (
                " with MIG off"
                if seen.gpu.mig_parent and needed.slice_uuid != seen.gpu.uuid
                else ""
            )
            finding.command = _burn_command(needed, seen)
            finding.action += f" The fault stands until this passes{how}: {finding.command}"
        elif finding.code is Code.FAILED_EARLIER and evidence.run:
            finding.command = _clear_command(evidence.run, "--node")
            finding.action = f"Repair or replace the GPU. If it was removed, run: {finding.command}"


def _stands(finding: Finding, standing: Standing) -> bool:
    if finding.code is Code.FAILED_EARLIER:
        return finding.gpu_idx is not None
    return any(fault.code == finding.code.value for fault in standing.faults)


def _clear_command(run: Run, whose: str) -> str:
    return shlex.join(["gpu-fryer", "clear", whose, "--reason", "repaired", *run.node_options])


def _burn_command(needed: Scope, seen: GpuEvidence) -> str:
    gpu, words = seen.gpu, ["gpu-fryer", str(max(needed.load_s, MIN_DURATION_S))]
    checks = [check for check in get_args(Check) if check in (*needed.tested, *DEFAULT_CHECKS)]
    if checks != list(DEFAULT_CHECKS):
        words += ["--checks", ",".join(checks)]
    if (flags := flags_for(needed.tested)) != ["--use-bf16"]:
        words += flags
    if needed.memory_bytes > _DEFAULT_MEMORY_COVERS * (gpu.memory_bytes or 0):
        words += ["--memory", f"{needed.memory_bytes // MIB}M"]
    if needed.tflops_tolerance < _DEFAULT_TOLERANCE:
        words += ["--tflops-tolerance", f"{needed.tflops_tolerance:g}"]
    if needed.min_tflops:
        words += ["--min-tflops", f"{needed.min_tflops:.15g}"]
    if not needed.peers and "fabric" not in checks:
        words += ["--gpus", f"GPU-{gpu.mig_parent or gpu.uuid}"]
    return shlex.join([*words, *seen.run.node_options])
