"""The node check: the PCI bus, the kernel log, the RDMA ports and the host's memory errors."""

from collections.abc import Iterator

from gpu_fryer.checks import node_kernel_log, node_pci, node_rdma
from gpu_fryer.checks.error_counts import judge_growth
from gpu_fryer.checks.spec import CheckSpec, Coverage
from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.records.codes import Code
from gpu_fryer.records.conclusions import Finding
from gpu_fryer.records.events import Incident
from gpu_fryer.records.node_events import Part

_SEEN_IN: dict[Part, set[Code]] = {
    "PCI bus": {
        *(Code.GPU_WITHOUT_DRIVER, Code.GPU_LEFT_THE_BUS),
        *(Code.PCIE_ERRORS, Code.PCIE_DEGRADED, Code.NIC_LINK_DEGRADED),
    },
    "kernel log": {Code.EARLIER_XID, Code.FATAL_XID, Code.FATAL_SXID},
    "RDMA ports": {
        *(Code.RAIL_DOWN, Code.RAIL_NOT_ACTIVE, Code.RAIL_SLOW),
        *(Code.RAIL_DROPPED, Code.RAIL_ERRORS),
    },
    "host memory errors": {Code.HOST_MEMORY_ERRORS},
}


def part_needed(found: Finding | Incident) -> list[Part]:
    """What a run must be able to read, to see this fault again."""
    if found.check != "node":
        return []
    return [part for part, codes in _SEEN_IN.items() if found.code in codes]


def _memory_errors(evidence: Evidence) -> Iterator[Incident]:
    for name in sorted(evidence.node.memory_controllers):
        for kind, growth in evidence.node.grown(name).items():
            what = f"{kind} host memory error(s) on controller {name}"
            limit = 0 if kind == "uncorrected" else None
            yield Incident(
                None, *judge_growth(growth, what, Code.HOST_MEMORY_ERRORS, limit), "node"
            )


def _blocked_reads(evidence: Evidence) -> Iterator[Incident]:
    for part, end in evidence.node.parts.items():
        if end.outcome == "blocked":
            where = f", at {end.reason}" if end.reason else ""
            yield Incident(None, Code.HOST_UNREADABLE, f"reading the {part} blocks{where}", "node")


def _list_parts(parts: Coverage, gpu: GpuEvidence, evidence: Evidence) -> None:
    for part, end in evidence.node.parts.items():
        otherwise = parts.unsupported if end.outcome == "absent" else parts.not_run
        # Memory errors count only by their growth under load.
        judged = part != "host memory errors" or gpu.run.duration_s
        parts.add({part: end.outcome == "read" and judged}, otherwise)


SPEC = CheckSpec(
    "node",
    default=True,
    puts_load=False,
    reads_host=True,
    completed=lambda gpu, evidence: bool(evidence.node.parts_read),
    node_rules=(
        *(node_pci.without_a_driver, node_pci.left_the_bus, node_pci.narrow_links, node_pci.errors),
        *(node_kernel_log.new_errors, node_rdma.links, node_rdma.missing, node_rdma.errors),
        *(_memory_errors, _blocked_reads),
    ),
    list_parts=_list_parts,
)
