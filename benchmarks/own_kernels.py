"""One round of each check that has kernels of our own, in this process, for compute-sanitizer."""

import sys

import click

from gpu_fryer.checks import SPECS
from gpu_fryer.processes.protocol import RunCheck
from gpu_fryer.records.events import CheckResult
from gpu_fryer.units import GIB
from gpu_fryer_kernels.checks import CHECKS
from rigging import context_on


@click.command(help=__doc__)
@click.option("--gpu", metavar="UUID", help="Use this GPU, and not a simulated one.")
def main(gpu: str | None) -> None:
    context, wrong = context_on(gpu, lambda message: None, GIB), 0
    for check in (name for name, spec in SPECS.items() if spec.own_kernels):
        list(CHECKS[check](context, RunCheck(check, 1, 0), result := CheckResult(0, check)))
        print(f"{check}: {result.wrong} wrong of {result.checked}")
        wrong += result.wrong
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
