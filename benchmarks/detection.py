"""Flips single bits, at every position and in each precision, and counts those that are caught.

Time is the device's own, from the flip to its report. The exit code is 1 if a flip in a result or
in stored memory goes unseen.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from random import Random
from statistics import median

import click
import torch

from gpu_fryer.planning.precisions import PRECISIONS
from gpu_fryer.processes.protocol import RunCheck
from gpu_fryer.records.events import CheckResult, Precision, WrongBytes, WrongResult
from gpu_fryer_kernels.checks import memory
from gpu_fryer_kernels.matmul import layout
from gpu_fryer_kernels.matmul.calibration import Load
from gpu_fryer_kernels.matmul.loop import MatmulLoop
from gpu_fryer_kernels.reporter import Reporter
from rigging import context_on

TARGETS = ("result", "first result", "stored result", "operand")
# An operand that is flipped lives this long, which is half a turn.
_OPERAND_LIFE_S = 2.5


class Flipper:
    def __init__(self, uuid: str | None) -> None:
        self.context, self.chance = context_on(uuid, lambda message: None), Random(0)
        self.device = self.context.device

    def load(self, precision: Precision) -> Load:
        arena_bytes = self.context.arena.nbytes * self.device.scale**2
        shape = layout.choose(precision, self.device.facts.sm_count, arena_bytes)
        in_the_burn = precision not in ("fp64", "int8")
        return self.context.load(shape if in_the_burn else layout.brief(precision), "burn", 0)

    def _listen(self) -> None:
        self._caught_at = None

        def hear(message: object) -> None:
            if isinstance(message, WrongResult | WrongBytes):
                self._caught_at = self._caught_at or self.device.record_event()

        self.context.reporter = Reporter(hear, 0)

    def _flip(self, tensor: torch.Tensor, bit: int) -> None:
        element = self.chance.randrange(tensor.numel())
        raw = tensor.view(-1).view(torch.uint8)
        raw[element * tensor.itemsize + bit // 8].bitwise_xor_(1 << bit % 8)
        self._flipped_at = self.device.record_event()

    def _flip_next_in(self, load: Load, bit: int) -> None:
        def multiply(shift: int, out: torch.Tensor) -> None:
            del load.matrices.multiply
            load.matrices.multiply(shift, out)
            self._flip(out, bit)

        load.matrices.multiply = multiply

    def _since_flip(self, mark) -> float:
        mark.wait()
        return mark.seconds_since(self._flipped_at)

    def in_a_product(self, load: Load, target: str, bit: int) -> float | None:
        self._listen()
        if target == "first result":
            self._flip_next_in(load, bit)
        burn = MatmulLoop(
            self.context, load, self.chance.getrandbits(31), "burn", lambda work: None
        )
        for _ in range(0 if target == "first result" else self.chance.randint(1, 25)):
            burn.step()
        if target == "result":
            self._flip_next_in(load, bit)
        elif target == "stored result":
            self._flip(self.chance.choice(burn._unchecked).slot, bit)
        elif target == "operand":
            self._flip(self.chance.choice([load.matrices._a_twice, load.matrices.b]), bit)
        burn.step()
        while (
            not self._caught_at and self._since_flip(self.device.record_event()) < _OPERAND_LIFE_S
        ):
            burn.step()
        burn.finish()
        return self._caught_at and self._since_flip(self._caught_at)

    def in_memory(self, bit: int) -> float | None:
        """At some moment of the first of two laps, which is the least that the check does."""
        self._listen()
        order = RunCheck("memory", self.chance.getrandbits(31), 0)
        steps = memory.run(self.context, order, CheckResult(0, "memory"))
        for _ in range(self.chance.randint(1, 8)):
            next(steps)
        self._flip(self.context.arena.view(torch.int64), bit)
        list(steps)
        return self._caught_at and self._since_flip(self._caught_at)


def rows(
    flipper: Flipper, repeats: int
) -> Iterator[tuple[str, str, list[tuple[int, float | None]]]]:
    for precision, spec in PRECISIONS.items():
        least = spec.least_capability
        if flipper.device.facts.capability < least:
            continue
        load = flipper.load(precision)
        for target in TARGETS:
            like = load.matrices.b if target == "operand" else load.matrices.first
            bits = [*range(8 * like.itemsize)] * repeats
            yield target, precision, [(b, flipper.in_a_product(load, target, b)) for b in bits]
    yield "memory", "", [(bit, flipper.in_memory(bit)) for bit in [*range(64)] * repeats]


@click.command(help=__doc__)
@click.option("--gpu", metavar="UUID", help="Use this GPU, and not a simulated one.")
@click.option("--repeats", default=8, show_default=True, help="Flips at each bit position.")
def main(gpu: str | None, repeats: int) -> None:
    print("| Flipped | Precision | Caught | Median | Longest | Bits missed (times) |")
    print("|---|---|---|---|---|---|")
    unseen = 0
    for target, precision, flips in rows(Flipper(gpu), repeats):
        times_s = [seconds for _, seconds in flips if seconds is not None]
        missed = Counter(bit for bit, seconds in flips if seconds is None)
        unseen += missed.total() * (target != "operand")
        cells = [
            f"{target} | {precision} | {len(times_s)} of {len(flips)}",
            f"{median(times_s or [0]):.2f} s | {max(times_s or [0]):.2f} s",
            ", ".join(f"{bit} ({count})" for bit, count in sorted(missed.items())),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    sys.exit(bool(unseen))


if __name__ == "__main__":
    main()
