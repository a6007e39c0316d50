"""Tunes the burn: the checked BF16 speed of shapes near the one in use, on the same data."""

import itertools
import time

import click

from gpu_fryer.records.events import Shape, Work
from gpu_fryer_kernels.matmul import layout
from gpu_fryer_kernels.matmul.loop import MatmulLoop
from rigging import context_on


@click.command(help=__doc__)
@click.option("--gpu", metavar="UUID", help="Without it, this only shows that the script runs.")
@click.option("--seconds", default=5.0, show_default=True, help="Of each of a shape's two turns.")
def main(gpu: str | None, seconds: float) -> None:
    context = context_on(gpu, lambda message: None)
    arena_bytes = context.arena.nbytes * context.device.scale**2
    usual = layout.choose("bf16", context.device.facts.sm_count, arena_bytes).shape
    shapes = [
        Shape(int(usual.m * m), int(usual.n * n), int(usual.k * k))
        for m, n, k in itertools.product((1, 2), (0.5, 1, 2), (0.5, 1, 2))
    ]
    layouts = [layout.Layout("bf16", shape, arena_bytes) for shape in shapes]
    totals = {each: Work("bf16") for each in layouts if each.slots >= layout.MIN_SLOTS}
    # There and back again, which cancels out the card's warming.
    for seed, each in enumerate([*totals, *reversed(totals)]):
        burn = MatmulLoop(context, context.load(each, "burn", seed), seed, "burn", totals[each].add)
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            burn.step()
        burn.finish()
    print(f"| M x N x K{'' if gpu else ' (simulated)'} | Checked TFLOPS | Wrong |\n|---|---|---|")
    for each, work in sorted(totals.items(), key=lambda item: item[1].seconds / item[1].flop):
        shape, note = each.shape, " (in use)" * (each.shape == usual)
        speed = work.flop / work.seconds / 1e12
        print(f"| {shape.m} x {shape.n} x {shape.k}{note} | {speed:.1f} | {work.wrong} |")


if __name__ == "__main__":
    main()
