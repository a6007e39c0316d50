"""The command that clears each standing fault."""

import shlex

from gpu_fryer.checks import DEFAULT_CHECKS, SPECS
from gpu_fryer.checks.spec import Mode
from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.planning.precisions import options_for
from gpu_fryer.planning.schedule import MIN_DURATION_S
from gpu_fryer.records.codes import Code
from gpu_fryer.records.conclusions import Finding
from gpu_fryer.records.events import DEFAULT_TOLERANCE, Run, Scope
from gpu_fryer.units import MIB
from gpu_fryer.verdict.standing_faults import Standing, widest

# The default budget is 90% of what is free, which is enough for a fault found in up to this share.
_DEFAULT_MEMORY_COVERS = 0.92


def advise(findings: list[Finding], standing: dict[int, Standing], evidence: Evidence) -> None:
    """Add the command that clears it to each finding that stands after the run."""
    for finding in findings:
        whose = [
            (evidence.gpus[index], its)
            for index, its in standing.items()
            if finding.gpu_idx in (index, None) and _stands(finding, its)
        ]
        if whose and whose[0][1].must_be_replaced and finding.gpu_idx is not None:
            info = whose[0][0].info
            finding.command = _clear_command(whose[0][0].run, f"GPU-{info.mig_parent or info.uuid}")
            finding.action = (
                "It has had wrong bits or uncorrectable errors in two separate runs: replace it. "
                f"No pass clears the fault, and only this does: {finding.command}"
            )
        elif whose:
            needed = widest([fault for _, its in whose for fault in its.faults])
            gpu = whose[0][0]
            how = (
                " with MIG off"
                if gpu.info.mig_parent and needed.slice_uuid != gpu.info.uuid
                else ""
            )
            finding.command = _burn_command(needed, gpu)
            if needed.min_tflops:
                clear = _clear_command(gpu.run, f"GPU-{gpu.info.mig_parent or gpu.info.uuid}")
                finding.action += f" If --min-tflops was a mistake, run `{clear}`."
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


def _burn_command(needed: Scope, gpu: GpuEvidence) -> str:
    info, words = gpu.info, ["gpu-fryer", str(max(needed.load_s, MIN_DURATION_S))]
    checks = [check for check in SPECS if check in (*needed.tested, *DEFAULT_CHECKS)]
    if checks != DEFAULT_CHECKS:
        words += ["--checks", ",".join(checks)]
    if (flags := options_for(needed.tested)) != ["--use-bf16"]:
        words += flags
    if needed.memory_bytes > _DEFAULT_MEMORY_COVERS * (info.memory_bytes or 0):
        words += ["--memory", f"{needed.memory_bytes // MIB}M"]
    if needed.tolerate_software_throttling:
        words += ["--tolerate-software-throttling"]
    if needed.tflops_tolerance not in (None, DEFAULT_TOLERANCE):
        words += ["--tflops-tolerance", f"{needed.tflops_tolerance:g}"]
    if needed.min_tflops:
        words += ["--min-tflops", f"{needed.min_tflops:.15g}"]
    if not needed.peers and all(SPECS[check].mode is not Mode.COLLECTIVE for check in checks):
        words += ["--gpus", f"GPU-{info.mig_parent or info.uuid}"]
    return shlex.join([*words, *gpu.run.node_options])
