"""The share of modelled faults that the march and training checks catch, always in simulation.

The exit code is 1 if any fault other than a coupling goes unseen.
"""

import sys
from random import Random

import click

import modelled_faults
from faulty import Faulty, Rig
from gpu_fryer.processes.protocol import RunCheck
from gpu_fryer.records.events import CheckResult
from gpu_fryer.units import GIB
from gpu_fryer_kernels.checks import training


def memory(name: str, trials: int) -> int:
    rig, caught = Rig(Faulty(), budget_bytes=GIB), 0
    for rig.seed in range(trials):
        with modelled_faults.faulty(rig.context, getattr(modelled_faults, name), Random(rig.seed)):
            caught += bool(rig.run_check("march").wrong)
    print(f"| march: {name} cells | {caught} of {trials} |", flush=True)
    return trials - caught


def operators(seed: int, flips_each: int) -> int:
    def run() -> Rig:
        rig.context.reporter._detailed.clear()
        rig.sent.clear()
        order = RunCheck("training", seed, 0, same_seed=True)
        list(training.run(rig.context, order, CheckResult(0, "training")))
        return rig

    rig, chance, named = Rig(Faulty(), budget_bytes=GIB), Random(seed), 0
    (clean,) = run().digests
    names = clean.part_names
    for place in [*range(len(names))] * flips_each:
        number = place + chance.randrange(3) * len(names)
        modelled_faults.flip_in_an_operator(rig.context, number, chance.getrandbits(40))
        named += [each.where for each in run().mismatches] == [names[place]]
    total = len(names) * flips_each
    print(
        f"| training: a bit in each {clean.precision} operator | {named} of {total} |", flush=True
    )
    return total - named


@click.command(help=__doc__)
@click.option("--trials", default=400, show_default=True, help="For each kind of memory fault.")
def main(trials: int) -> None:
    print("| Fault | Caught |\n|---|---|")
    unseen = sum(memory(name, trials) for name in ("stuck", "paired", "aliased"))
    memory("coupled", trials)
    sys.exit(bool(unseen + sum(operators(seed, 4) for seed in range(3))))


if __name__ == "__main__":
    main()
