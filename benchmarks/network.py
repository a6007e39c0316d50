"""`gpu-fryer network` beside a bare loop on the same link, and its coordination of many nodes.

It needs root, for its network namespaces.
"""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from random import Random

import click

from gpu_fryer.network import participant
from gpu_fryer.network.coordinator import Coordinator
from gpu_fryer.network.members import Members
from gpu_fryer.network.messages import GroupKey, Join, Prepared, RailsFound, Reported
from gpu_fryer.network.placement import Address, Placement
from gpu_fryer.records.network_events import Rail, RailResult, RailTest, Transfer
from networks import RENDEZVOUS, Network

RAILS = 8


def bare_rate(nodes: Network) -> float:
    script = [sys.executable, Path(__file__).with_name("bare_all_reduce.py")]
    ranks = [
        subprocess.Popen(
            [*nodes.inside(rank), *script, str(rank), RENDEZVOUS[0], str(4 << 20), "2"],
            env=os.environ | {"GLOO_SOCKET_IFNAME": "r0"},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        for rank in range(2)
    ]
    return min(float(rank.communicate()[0].split()[-1]) for rank in ranks)


def beside_a_bare_loop(mbit: int) -> None:
    with closing(Network(2, mbit)) as nodes:
        before, began = bare_rate(nodes), time.monotonic()
        (test,) = nodes.run("--rails=r0")[0].of_type("rail_test")
        wall_s, bare = time.monotonic() - began, (before + bare_rate(nodes)) / 2
    link = f"{mbit} Mbit/s" if mbit else "no limit"
    share = f"{test['transfer']['bytes_per_s'] / bare:.1%} of {bare * 8e-6:.0f} Mbit/s"
    print(
        f"| Checked rate, on a link of {link} | {share}; a verdict in {wall_s:.1f} s |", flush=True
    )


class NoData:
    """A node's tester that moves no data. Its keys pass through rank 0 as NCCL's would."""

    def __init__(self, bad_rail: int | None) -> None:
        self._bad_rail = bad_rail

    async def find_rails(self, local_address):
        return RailsFound([Rail(f"r{place}", True, 400) for place in range(RAILS)], RAILS)

    async def prepare(self, order, send):
        self._tasks, self._send = order.tasks, send
        return Prepared()

    async def run(self):
        for task in self._tasks:
            if not task.rank:
                self._send(GroupKey(task.group, "id", bytes(128)))
        rates = [(20e9 if task.place == self._bad_rail else 45e9) for task in self._tasks]
        return Reported([Transfer(ending="passed", bytes_per_s=rate) for rate in rates])

    def take(self, message):
        pass


async def coordinate(count: int, bad_count: int) -> None:
    bad, events = set(Random(0).sample(range(count), bad_count)), [[] for _ in range(count)]
    placement, began = Placement(0, count, Address("127.0.0.1", 29618)), time.monotonic()
    own = await (members := Members(placement, "run")).listen()

    async def node(rank: int) -> None:
        connection = await participant.connect(placement.rendezvous if rank else own, 45)
        tester, join = NoData(3 if rank in bad else None), Join("run", rank, f"n{rank}")
        await participant.take_part(connection, join, tester, events[rank].append, 45)

    await asyncio.gather(
        Coordinator(members, placement, 1, False).run(45), *map(node, range(count))
    )
    named = {rank for rank in range(count) if RailResult("r3", "faulty") in events[rank]}
    rounds = max(e.round for each in events for e in each if isinstance(e, RailTest))
    result = f"{rounds} round(s), {time.monotonic() - began:.2f} s; {len(named & bad)} named"
    print(f"| {count} nodes, {bad_count} bad | {result}, {len(named - bad)} wrongly |", flush=True)


@click.command(help=__doc__)
def main() -> None:
    print("| Measure | Result |\n|---|---|")
    with tempfile.TemporaryDirectory() as state:
        os.environ["XDG_STATE_HOME"] = state
        for mbit in (100, 400, 2000, 0):
            beside_a_bare_loop(mbit)
    for count, bad_count in ((8, 0), (8, 2), (1000, 0), (1000, 250), (4000, 1000)):
        asyncio.run(coordinate(count, bad_count))


if __name__ == "__main__":
    main()
