"""What the rest of the program needs to know about a check."""

from collections.abc import Callable, Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import Check, Incident

Findings = Iterator[tuple[Code, str]]
GpuRule = Callable[[GpuEvidence, Evidence], Findings]
NodeRule = Callable[[Evidence], Iterator[Incident]]


class Mode(IntEnum):
    """How the GPUs run a check after the burn. The modes run in this order."""

    INDEPENDENT = 1
    SERIAL = 2
    """One GPU at a time, while the others go on with the burn."""
    SYNCHRONIZED = 3
    """All start at the same moment."""
    COLLECTIVE = 4
    """Whole GPUs work together as ranks, and wait for each other."""


class Figure(NamedTuple):
    """A bandwidth that gets a column on the screen, on the page and in the fleet view."""

    bandwidth: str
    """Its name in the check's result."""
    key: str
    """Its name in the fleet view's JSON."""
    title: str
    heading: str
    fleet_share: float
    """How far below the fleet's median a node must be to stand out."""


class Coverage(NamedTuple):
    """The parts of a GPU that were checked, that it does not support, and that were not run."""

    checked: list[str]
    unsupported: list[str]
    not_run: list[str]

    def add(self, parts: Mapping[str, object], otherwise: list[str]) -> None:
        for name, done in parts.items():
            (self.checked if done else otherwise).append(name)


class CheckSpec(NamedTuple):
    name: Check
    default: bool
    mode: Mode | None = None
    """None for a check with no module among the kernels' checks."""
    weight: int = 0
    """Its share of the time that the burn leaves, against the other checks' weights."""
    puts_load: bool = True
    """`status` runs the checks that do not."""
    reads_host: bool = False
    """Whether it needs the host's /sys and kernel log."""
    mismatch: Code = Code.WRONG_RESULT
    """The finding for a wrong result."""
    unit: str = "result(s)"
    """What its counts of checked and wrong results count."""
    incomplete: Code = Code.SHORT_EVIDENCE
    """The finding for a collective check that stops before its end."""
    rules: tuple[GpuRule, ...] = ()
    rules_of_every_run: tuple[GpuRule, ...] = ()
    """These apply even if the check was not selected."""
    node_rules: tuple[NodeRule, ...] = ()
    list_parts: Callable[[Coverage, GpuEvidence, Evidence], None] | None = None
    figures: tuple[Figure, ...] = ()
    injections: tuple[str, ...] = ()
    """The injected faults that only this check sees, besides a bit flipped under its own name."""
    environment: Mapping[str, str | None] = {}
    """For the workers. None removes a variable."""
