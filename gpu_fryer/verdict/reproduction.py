"""The commands that repeat a run, or just the case in it that went wrong."""

import shlex
from collections.abc import Iterable
from itertools import pairwise

from gpu_fryer.checks import SPECS
from gpu_fryer.checks.spec import Mode
from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.planning.precisions import options_for
from gpu_fryer.records.conclusions import Finding
from gpu_fryer.records.events import Check, Digest, Gpu, Wrong, WrongResult
from gpu_fryer.units import MIB

_CASE_S = 60


def setup_options(gpu: GpuEvidence) -> list[str]:
    """Shapes and addresses follow from the memory budget."""
    words = ["--memory", f"{gpu.setup.memory_bytes // MIB}M"] if gpu.setup else []
    if gpu.run.simulated:
        given = dict(pairwise(gpu.run.node_options))
        words += ["--simulate", given.get("--simulate", str(max(gpu.index + 1, 8)))]
    return words


def _command(gpu: GpuEvidence, words: list[object], gpus: Iterable[Gpu] | None) -> str:
    names = [
        each.uuid if each.mig_parent else f"GPU-{each.uuid}" for each in gpus or () if each.uuid
    ]
    words += ["--gpus", ",".join(filter(None, names))] if names else []
    return shlex.join(map(str, ["gpu-fryer", *words, *setup_options(gpu)]))


def of_the_run(evidence: Evidence, gpu: GpuEvidence) -> str:
    """The same operands and limits. Only a wrong result can be had again without the peers."""
    run, loads = gpu.run, gpu.setup.loads if gpu.setup else []
    words: list[object] = [*options_for(load.precision for load in loads), "--seed", run.seed]
    words += ["--checks", ",".join(run.checks), "--tflops-tolerance", f"{run.tflops_tolerance:g}"]
    words += ["--min-tflops", run.min_tflops] if run.min_tflops else []
    gpus = [gpu] if gpu.first_wrong else evidence.gpus.values()
    return _command(gpu, [run.duration_s, *words], (each.info for each in gpus))


def case_options(check: Check, seed: int, precision: str | None) -> list[str]:
    flags = options_for([precision or ""]) if SPECS[check].burns else []
    return [str(_CASE_S), "--checks", check, "--seed", str(seed), "--same-seed", *flags]


def add_commands(findings: list[Finding], evidence: Evidence) -> None:
    odd = (
        {(i.gpu_idx, i.code): digest for digest, i in evidence.disagreements()} if findings else {}
    )
    for finding in findings:
        if finding.gpu_idx is None or not finding.check:
            continue
        gpu, spec = evidence.gpus[finding.gpu_idx], SPECS[finding.check]
        case: Wrong | Digest | None = odd.get((finding.gpu_idx, finding.code))
        if finding.code is spec.mismatch:
            named = (each for each in gpu.wrong_digests.values() if str(each) in finding.message)
            case = next(named, gpu.first_wrong.get(finding.check))
        if case:
            precision = case.precision if isinstance(case, WrongResult | Digest) else None
            alone = not isinstance(case, Digest) and spec.mode not in (Mode.PAIRED, Mode.COLLECTIVE)
            words = case_options(finding.check, case.seed, precision)
            finding.reproduce = _command(gpu, [*words], [gpu.info] if alone else None)
