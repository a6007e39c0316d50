"""What the rest of the program needs to know about a check."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import Check, Gpu, Incident

RuleResults = Iterator[tuple[Code, str]]
GpuRule = Callable[[GpuEvidence, Evidence], RuleResults]
NodeRule = Callable[[Evidence], Iterator[Incident]]


class Mode(IntEnum):
    """How the GPUs run a check after the burn. The modes run in this order."""

    INDEPENDENT = 1
    SERIAL = 2
    """One GPU at a time, while the others go on with the burn."""
    SYNCHRONIZED = 3
    """All start at the same moment."""
    PAIRED = 4
    """Disjoint pairs of GPUs work at once, in the steps that the spec gives."""
    COLLECTIVE = 5
    """Whole GPUs work together as ranks, and wait for each other."""


class Figure(NamedTuple):
    """A bandwidth that gets a column on the screen, on the page and in the fleet view."""

    bandwidth: str
    """Its name in the check's result."""
    key: str
    """Its name in the fleet view's JSON."""
    title: str
    """Its name in a sentence."""
    heading: str
    """At most four letters, for a table."""
    fleet_shortfall: float
    """A node stands out if it is this share below the fleet's median."""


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
    """Whether it runs without `--checks`."""
    title: str | None = None
    """At the start of a line, if that is not its name with a capital letter."""
    mode: Mode | None = None
    """None for a check with no module among the kernels' checks."""
    weight: int = 0
    """Its share of the time that the burn leaves, against the other checks' weights."""
    overtime_s: float = 0
    """How long its shortest test can take on a slow GPU or host, if that is long."""
    puts_load: bool = True
    """`status` runs the checks that do not."""
    reads_host: bool = False
    """Whether it needs the host's /sys and kernel log."""
    burns: bool = False
    """Whether it runs the burn's matmuls, in the precision that the options choose."""
    own_kernels: bool = False
    """Whether it needs our Triton kernels."""
    host_bytes: int = 0
    """What it adds to each worker's host memory, beyond the default checks."""
    mismatch: Code = Code.WRONG_RESULT
    """The finding for a wrong result."""
    wrong_result: GpuRule | None = None
    """The finding in place of that one, if a wrong result may be no fault of the GPU."""
    unit: str = "result(s)"
    """What its counts of checked and wrong results count."""
    incomplete: Code = Code.SHORT_EVIDENCE
    """The finding for a collective check that stops before its end."""
    steps: Callable[[Sequence[Gpu], bool], list[list[tuple[int, int]]]] | None = None
    """For a check of pairs, given the GPUs and whether `--checks` named it: in each step, which
    GPUs work with which partners."""
    follow_up: Check | None = None
    """The check of pairs that looks for the GPU at fault, if this collective one fails."""
    completed: Callable[[GpuEvidence, Evidence], bool] | None = None
    """Whether it has tested the GPU. By default, whether its result counts anything as checked."""
    rules: tuple[GpuRule, ...] = ()
    """Each is applied to each GPU."""
    rules_of_every_run: tuple[GpuRule, ...] = ()
    """These apply even if the check was not selected."""
    node_rules: tuple[NodeRule, ...] = ()
    """Each is applied once, and names the GPU or the node in its incidents."""
    list_parts: Callable[[Coverage, GpuEvidence, Evidence], None] | None = None
    """Adds the check's parts to the lists of what was checked, unsupported and not run."""
    figures: tuple[Figure, ...] = ()
    injections: tuple[str, ...] = ()
    """The injected faults that only this check sees, besides a bit flipped under its own name."""
    environment: Mapping[str, str | None] = {}
    """For the workers. None removes a variable."""

    def has_tested(self, gpu: GpuEvidence, evidence: Evidence) -> bool:
        if self.completed:
            return self.name in gpu.run.checks and self.completed(gpu, evidence)
        return self.name in gpu.checks and bool(gpu.checks[self.name].checked)
