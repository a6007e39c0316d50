"""Host memory of 1 and of 8 real workers that have run every default check, on one GPU.

The command itself gives a GPU one worker, so this drives them directly.
"""

import asyncio

import click
import psutil

from gpu_fryer.processes.children import ForkServerClient, ProcessTable
from gpu_fryer.processes.protocol import Attach, Card, Driver, Open, Prepare, RunCheck, StartBurn
from gpu_fryer.records.events import CheckResult, Gpu
from gpu_fryer.supervision.burn_run import worker_environment
from gpu_fryer.units import GIB, MIB

WAIT_S = 120


async def work(workers: ForkServerClient, gpu: Gpu) -> None:
    worker = workers.fork()
    await workers.wait_started(worker, WAIT_S)
    for order in (Open(gpu, None, []), Prepare(6 * GIB, ["bf16"], 1), StartBurn(0, 1)):
        worker.send(order)
    for check in ("arithmetic", "memory", "host-link"):
        worker.send(RunCheck(check, 1, 1))
        while not isinstance(await worker.receive(WAIT_S), CheckResult):
            pass


async def main() -> None:
    family = ProcessTable()
    pollers = ForkServerClient(family, "gpu_fryer.sensors.poller")
    await pollers.wait_started(poller := pollers.fork(), WAIT_S)
    poller.send(Attach(0, "libnvidia-ml.so.1", "/"))
    await poller.expect(Driver, WAIT_S)
    gpu = (await poller.expect(Card, WAIT_S)).gpu
    workers = ForkServerClient(family, "gpu_fryer_kernels.entry", worker_environment())
    for count, more in ((1, 1), (8, 7)):
        await asyncio.gather(*(work(workers, gpu) for _ in range(more)))
        everyone = [psutil.Process(), *psutil.Process().children()]
        print(f"{count}: {sum(each.memory_full_info().pss for each in everyone) // MIB} MiB PSS")
    await family.end_all()


if __name__ == "__main__":
    click.command(help=__doc__)(lambda: asyncio.run(main()))()
