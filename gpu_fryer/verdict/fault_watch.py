"""Noting in the stream when each fault is first seen."""

from collections.abc import Iterator

from gpu_fryer.evidence import limits
from gpu_fryer.evidence.run import Evidence
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import Digest, FaultSeen, Observation, Worker
from gpu_fryer.records.node_events import KernelError, PciDevice, RdmaPort
from gpu_fryer.verdict.judge import conclude


class FaultWatch:
    def __init__(self) -> None:
        self._seen: list[FaultSeen] = []

    def after(self, event: Observation, evidence: Evidence) -> Iterator[FaultSeen]:
        """The faults that are new, once the event is in the evidence."""
        # These come in bursts, and a later event shows what they change.
        if (
            isinstance(event, Digest | Worker | PciDevice | RdmaPort | KernelError)
            or evidence.ended
        ):
            return
        # A mean over the first few seconds may yet recover.
        settled = evidence.seconds >= limits.STRETCH_S
        before, self._seen = (
            self._seen,
            [
                FaultSeen(finding.gpu_idx, finding.code)
                for finding in conclude(evidence).verdict.findings
                if finding.severity == "unhealthy"
                and (settled or finding.code is not Code.LOW_FLOPS)
            ],
        )
        yield from (fault for fault in self._seen if fault not in before)
