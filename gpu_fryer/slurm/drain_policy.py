"""What a verdict means for a Slurm node, and what to do about its drain. Pure."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from gpu_fryer.output.one_line import fault_line
from gpu_fryer.records.codes import Code
from gpu_fryer.records.conclusions import Finding
from gpu_fryer.slurm.commands import Node

REASON_PREFIX = "gpu-fryer: "
_NOT_READY_PREFIX = f"{REASON_PREFIX}not ready: "
# No GPU job can run while one of these lasts, and none of them needs a repair.
_NOT_READY = {
    *(Code.NO_DRIVER, Code.NO_GPUS, Code.SENSORS_SILENT),
    *(Code.FABRIC_DOWN, Code.FABRIC_NOT_READY, Code.CUDA_UNAVAILABLE),
    *(Code.RAIL_NOT_ACTIVE, Code.RAIL_NOT_READY),
}
# These may concern only gpu-fryer's own torch, or another time.
_NOT_READY_WITHOUT_CUDA = {Code.WRONG_TORCH_BUILD, Code.SLOW_START, Code.LAST_BURN_INCOMPLETE}


class Unfit(NamedTuple):
    """Why a node cannot take a GPU job."""

    reason: str
    lasting: bool
    """Whether it waits for `accept` or a person. An idle node cools down, and looks well."""


def unfit(findings: Iterable[Finding], mark: str, cuda_starts: Callable[[], bool]) -> Unfit | None:
    """`mark` says so if the run was simulated or injected."""
    findings = sorted(findings, key=Finding.rank)
    for finding in findings:
        if finding.severity == "unhealthy" and finding.code not in _NOT_READY:
            return Unfit(REASON_PREFIX + mark + fault_line(finding), lasting=True)
    blocking = [finding for finding in findings if finding.code in _NOT_READY]
    in_doubt = [finding for finding in findings if finding.code in _NOT_READY_WITHOUT_CUDA]
    if not blocking and in_doubt and not cuda_starts():
        blocking = in_doubt
    return Unfit(_NOT_READY_PREFIX + mark + fault_line(blocking[0]), False) if blocking else None


def waits_for_the_driver(node: Node) -> bool:
    return node.is_drained and node.reason.startswith(_NOT_READY_PREFIX)


def stays_drained(node: Node) -> bool:
    """Whether it has a drain that the hook will not lift."""
    return node.is_drained and not waits_for_the_driver(node)


def action(node: Node, why: Unfit | None) -> Literal["drain", "undrain"] | None:
    """Someone else's reason stays, and so does that of an earlier fault."""
    if not node.gpus:
        return None
    if waits_for_the_driver(node):
        return "undrain" if not why else "drain" if why.lasting else None
    return "drain" if why and not node.is_out_of_service else None
