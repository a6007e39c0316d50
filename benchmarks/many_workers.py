"""Host memory of real workers on one GPU: what each step adds to one, and the total of eight.

The command itself gives a GPU one worker, so this drives them directly.
"""

import asyncio
from collections import Counter
from pathlib import Path

import click
import psutil

from gpu_fryer.processes.children import Child, ForkServerClient, ProcessTable
from gpu_fryer.processes.protocol import (
    Attach,
    Card,
    DeviceFacts,
    Driver,
    Message,
    Open,
    Prepare,
    Ready,
    RunCheck,
    StartBurn,
    Worked,
)
from gpu_fryer.records.events import CheckResult
from gpu_fryer.sensors.simulated import model_of
from gpu_fryer.supervision.burn_run import worker_environment
from gpu_fryer.units import GIB, MIB

WAIT_S = 120
DEFAULT, OTHERS = ("memory", "host-link", "arithmetic"), ("march", "sm", "training")


def private_mib(worker: Child) -> Counter[str]:
    """By mapping. Only these pages grow with the number of workers."""
    sizes = Counter()
    for mapping in psutil.Process(worker.pid).memory_maps():
        sizes[Path(mapping.path).name] += mapping.private_dirty / MIB
    return sizes


async def step(worker: Child, name: str, order: Message, answer: type, shown: bool) -> None:
    before = private_mib(worker)
    worker.send(order)
    while not isinstance(await worker.receive(WAIT_S), answer):
        pass
    (grown := private_mib(worker)).subtract(before)
    most = ", ".join(f"{where} {mib:.0f}" for where, mib in grown.most_common(3) if mib >= 1)
    if shown:
        print(f"| {name} | {grown.total():+.0f} MiB | {most} |", flush=True)


async def work(workers: ForkServerClient, opening: Open, checks: tuple, shown: bool) -> None:
    await workers.wait_started(worker := workers.fork(), WAIT_S)
    await step(worker, "Starting CUDA", opening, DeviceFacts, shown)
    await step(worker, "The first matmuls", Prepare(6 * GIB, ["bf16"], 1), Ready, shown)
    await step(worker, "burn", StartBurn(0, 1), Worked, shown)
    for check in checks:
        await step(worker, check, RunCheck(check, 1, 1), CheckResult, shown)
    if shown:
        await worker.end()


async def measure(simulate: bool) -> None:
    family = ProcessTable()
    pollers = ForkServerClient(family, "gpu_fryer.sensors.poller")
    await pollers.wait_started(poller := pollers.fork(), WAIT_S)
    poller.send(Attach(0, None if simulate else "libnvidia-ml.so.1", "/"))
    await poller.expect(Driver, WAIT_S)
    gpu = (await poller.expect(Card, WAIT_S)).gpu
    opening = Open(gpu, model_of(gpu, None) if simulate else None, [])
    workers = ForkServerClient(family, "gpu_fryer_kernels.entry", worker_environment())
    print("| Step | A worker's private memory | Most of it in |\n|---|---|---|")
    await work(workers, opening, (*DEFAULT, *OTHERS), shown=True)
    for count, more in ((1, 1), (8, 7)):
        await asyncio.gather(*(work(workers, opening, DEFAULT, shown=False) for _ in range(more)))
        everyone = [psutil.Process(), *psutil.Process().children()]
        pss_mib = sum(each.memory_full_info().pss for each in everyone) // MIB
        print(f"| {count} worker(s), default checks | {pss_mib} MiB PSS in all | |")
    await family.end_all()


@click.command(help=__doc__)
@click.option("--simulate", is_flag=True, help="Use a simulated GPU.")
def main(simulate: bool) -> None:
    asyncio.run(measure(simulate))


if __name__ == "__main__":
    main()
