"""The training check: a training step is repeated, and every operator must give the same bits."""

from gpu_fryer.checks.spec import CheckSpec, Mode, RuleResults
from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import WrongDigest
from gpu_fryer.units import MIB


def _operator(gpu: GpuEvidence) -> str | None:
    """Without its number, as in "softmax" of "softmax (operator 31)"."""
    wrong = gpu.first_wrong.get("training")
    return wrong.where.partition(" (")[0] if isinstance(wrong, WrongDigest) else None


def _not_repeatable(gpu: GpuEvidence, evidence: Evidence) -> RuleResults:
    """An operator may vary by design. Then it does so on other GPUs too, or in most repeats."""
    if not isinstance(wrong := gpu.first_wrong.get("training"), WrongDigest):
        return
    peers = [other for other in evidence.same_model(gpu) if SPEC.has_tested(other, evidence)]
    alike = sum(_operator(other) == _operator(gpu) for other in evidence.same_model(gpu))
    often = wrong.results - wrong.agreeing > 1
    if alike:
        code = Code.NOT_REPEATABLE if 2 * (alike + 1) > len(peers) else Code.RESULTS_DISAGREE
        yield code, f"{wrong}. It also differs on {alike} other GPU(s)"
    elif often and not any(not other.wrong_count("training") for other in peers):
        yield Code.RESULTS_DISAGREE, f"{wrong}. No other GPU shows that this operator can repeat"


SPEC = CheckSpec(
    "training",
    default=False,
    mode=Mode.INDEPENDENT,
    weight=8,
    host_bytes=400 * MIB,  # a guess, for the further kernels that CUDA loads
    overtime_s=15,
    mismatch=Code.TRAINING_MISMATCH,
    excuse=_not_repeatable,
    unit="step(s)",
)
