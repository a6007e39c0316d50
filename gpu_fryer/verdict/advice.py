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
from gpu_fryer.verdict.node_faults import STORED
from gpu_fryer.verdict.standing_faults import Standing, widest

# The default budget is 90% of what is free, which is enough for a fault found in up to this share.
_DEFAULT_MEMORY_COVERS = 0.92
# Findings about something that the node had in an earlier run.
_MAY_BE_INTENDED = {Code.FAILED_EARLIER, Code.GPU_LEFT_THE_BUS, Code.RAIL_DOWN}
_ACTIONS = {code.value: code.action for code in Code}


def advise(
    findings: list[Finding], of_gpus: dict[int, Standing], of_the_node: Standing, evidence: Evidence
) -> None:
    """Add the command that clears it to each finding that stands after the run."""
    for finding in findings:
        if not evidence.run or (finding.severity != "unhealthy"):
            continue
        index, earlier = finding.gpu_idx, finding.code is Code.FAILED_EARLIER
        if index is not None:
            standing = [of_gpus[index]] if index in of_gpus else []
        else:
            its_own = finding.code in STORED or finding.check == "node"
            standing = [of_the_node] if its_own else [*of_gpus.values()] * (not earlier)
        faults = [fault for each in standing for fault in each.faults]
        if evidence.gpus and any(earlier or fault.code == finding.code.value for fault in faults):
            gpu = evidence.gpus[min(evidence.gpus) if index is None else index]
            if earlier:
                finding.action = _ACTIONS.get(faults[0].code, finding.action)
            if of_a_burn := [fault for fault in faults if not fault.rail_bytes_per_s]:
                must_be_replaced = index is not None and standing[0].must_be_replaced
                _add_command(finding, gpu, widest(of_a_burn), must_be_replaced)
            if len(of_a_burn) < len(faults):
                finding.command = finding.command or "gpu-fryer network"
                finding.action += (
                    " After the repair, gpu-fryer network must pass on that rail. If the rail is "
                    f"gone, run: {_clear_command(evidence.run, '--node', 'removed')}"
                )
        elif finding.code is Code.EARLIER_XID and index is not None:
            finding.command = shlex.join(["gpu-fryer", "60", *evidence.run.node_options])
            finding.action += f" A pass of this also clears it: {finding.command}"
        elif index is None and finding.code in _MAY_BE_INTENDED and evidence.run.state_dir:
            finding.command = _clear_command(evidence.run, "--node", "removed")
            finding.action += f" If it was removed on purpose, run: {finding.command}"


def _add_command(finding: Finding, gpu: GpuEvidence, needed: Scope, must_be_replaced: bool) -> None:
    clear = _clear_command(gpu.run, f"GPU-{gpu.info.mig_parent or gpu.info.uuid}")
    if must_be_replaced:
        finding.command = clear
        finding.action = (
            "It has had wrong bits or uncorrectable errors in two separate runs: replace it. "
            f"No pass clears the fault, and only this does: {clear}"
        )
        return
    if needed.min_tflops:
        finding.action += f" If --min-tflops was a mistake, run `{clear}`."
    other_slice = gpu.info.mig_parent and needed.slice_uuid != gpu.info.uuid
    how = " with MIG off" if other_slice and finding.gpu_idx is not None else ""
    finding.command = _burn_command(needed, gpu)
    finding.action += f" After the repair, this must pass{how}: {finding.command}"


def _clear_command(run: Run, whose: str, reason: str = "repaired") -> str:
    return shlex.join(["gpu-fryer", "clear", whose, "--reason", reason, *run.node_options])


def _burn_command(needed: Scope, gpu: GpuEvidence) -> str:
    info, words = gpu.info, ["gpu-fryer", str(max(needed.load_s, MIN_DURATION_S))]
    checks = [check for check in SPECS if check in (*needed.tested, *DEFAULT_CHECKS)]
    # Where no NVLink is up, a check of pairs runs only if it is named.
    over_pcie = not info.nvlinks_to and any(SPECS[c].steps for c in checks if c in needed.tested)
    if checks != DEFAULT_CHECKS or over_pcie:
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
