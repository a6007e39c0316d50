"""The training check: a training step is repeated, and every operator must give the same bits."""

from gpu_fryer.checks.spec import CheckSpec, Mode, RuleResults
from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import WrongDigest
from gpu_fryer.units import MIB


def _meaning(wrong: WrongDigest, gpu: GpuEvidence, evidence: Evidence) -> tuple[Code, str]:
    """An operator may vary by design. Then it does so on other GPUs too, or in most repeats."""
    peers = [other for other in evidence.same_model(gpu) if SPEC.has_tested(other, evidence)]
    alike = sum((SPEC.name, wrong.place) in o.wrong_digests for o in evidence.same_model(gpu))
    often = wrong.results - wrong.agreeing > 1
    if alike:
        code = Code.NOT_REPEATABLE if 2 * (alike + 1) > len(peers) else Code.RESULTS_DISAGREE
        return code, f"{wrong}. It also differs on {alike} other GPU(s)"
    if often and all(other.wrong_count(SPEC.name) for other in peers):
        return Code.RESULTS_DISAGREE, f"{wrong}. No other GPU shows that this operator can repeat"
    return SPEC.mismatch, f"{gpu.wrong_count(SPEC.name)} wrong {SPEC.unit}, as in {wrong}"


def _worst_operator(gpu: GpuEvidence, evidence: Evidence) -> RuleResults:
    order = (SPEC.mismatch, Code.RESULTS_DISAGREE, Code.NOT_REPEATABLE)
    wrongs = (wrong for wrong in gpu.wrong_digests.values() if wrong.check == SPEC.name)
    meanings = (_meaning(wrong, gpu, evidence) for wrong in wrongs)
    yield from sorted(meanings, key=lambda meaning: order.index(meaning[0]))[:1]


SPEC = CheckSpec(
    "training",
    default=False,
    mode=Mode.INDEPENDENT,
    weight=8,
    host_bytes=400 * MIB,  # a guess, for the further kernels that CUDA loads
    overtime_s=15,
    mismatch=Code.TRAINING_MISMATCH,
    wrong_result=_worst_operator,
    unit="step(s)",
)
