"""The sm check: every SM does the same work on each of its units, and they vote."""

from gpu_fryer.checks.spec import CheckSpec, Coverage, Mode
from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.records.codes import Code


def _list_parts(parts: Coverage, gpu: GpuEvidence, evidence: Evidence) -> None:
    if gpu.setup and (left := gpu.setup.sm_count - (gpu.checks["sm"].sms_reached or 0)) > 0:
        parts.not_run.append(f"sm on {left} SM(s)")


SPEC = CheckSpec(
    "sm",
    default=False,
    title="SM",
    mode=Mode.INDEPENDENT,
    weight=2,
    own_kernels=True,
    overtime_s=15,
    mismatch=Code.SM_MISMATCH,
    unit="result(s)",
    list_parts=_list_parts,
)
