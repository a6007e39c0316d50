"""One node's ranks in each round of `gpu-fryer network`."""

import asyncio
from collections.abc import Callable

from gpu_fryer.evidence.node_tally import NodeTally
from gpu_fryer.network import limits, rails
from gpu_fryer.network.messages import (
    GiveUp,
    GroupKey,
    NetworkMessage,
    Prepared,
    RailsFound,
    Reported,
    Round,
    Task,
)
from gpu_fryer.nvidia import nccl
from gpu_fryer.planning.settings import Settings
from gpu_fryer.processes.children import ForkServerClient
from gpu_fryer.processes.protocol import OpenRank
from gpu_fryer.records.events import Gpu, Incident
from gpu_fryer.records.network_events import Rail, Transfer
from gpu_fryer.supervision.rank_process import RankProcess, ended
from gpu_fryer.units import MIB

# Large enough to reach the link's rate, and small enough for several steps on a slow one.
_RDMA_BYTES, _SOCKET_BYTES, _SIMULATED_BYTES = 512 * MIB, 32 * MIB, 4 * MIB


class RailTester:
    def __init__(
        self,
        settings: Settings,
        workers: ForkServerClient,
        gpus: list[Gpu],
        node: NodeTally,
        emit: Callable[[Incident], None],
    ) -> None:
        self._settings, self._workers, self._gpus, self._node = settings, workers, gpus, node
        self._simulated, self._emit = settings.run.simulated, emit
        self._interfaces: list[str] = []
        self._rails: list[rails.RailAndGpu] = []
        self._ranks: list[RankProcess] = []

    async def find_rails(self, local_address: str | None) -> RailsFound:
        if self._gpus:
            named, rdma = self._settings.rails, not self._simulated
            self._interfaces = rails.interface_with(local_address)
            self._rails = rails.choose(named, self._gpus, self._node, rdma, self._interfaces)
        ranks = 1 if self._simulated else len(self._gpus)
        return RailsFound([each.rail for each in self._rails], ranks)

    def _rails_of(self, task: Task) -> list[Rail]:
        return (
            [each.rail for each in self._rails]
            if task.all_rails
            else [self._rails[task.place].rail]
        )

    def _gpu_of(self, task: Task) -> Gpu:
        return self._gpus[task.place] if task.all_rails else self._rails[task.place].gpu

    async def prepare(self, order: Round, send: Callable[[NetworkMessage], None]) -> Prepared:
        # Only now, as a rank that ends can cut off the last data that its partner waits for.
        before, self._ranks = self._ranks, [RankProcess(task, send) for task in order.tasks]
        await asyncio.gather(*(rank.close() for rank in before))
        await asyncio.gather(*(self._prepare(rank, order.seed) for rank in self._ranks))
        return Prepared()

    async def _prepare(self, rank: RankProcess, seed: int) -> None:
        task, its_rails = rank.task, self._rails_of(rank.task)
        if not task.all_rails and (problem := self._rails[task.place].problem):
            return rank.fail(ended("not run", problem))
        if self._simulated:
            gpu, size_bytes = None, _SIMULATED_BYTES
            environment = {"GLOO_SOCKET_IFNAME": its_rails[0].name}
        else:
            gpu = self._gpu_of(task)
            size_bytes = _RDMA_BYTES if task.rdma else _SOCKET_BYTES
            environment = nccl.settings(
                its_rails, not task.all_rails, rank.log_path, self._interfaces
            )
        order = OpenRank(
            gpu=gpu,
            rank=task.rank,
            ranks=task.ranks,
            size_bytes=size_bytes,
            seconds=limits.TRANSFER_S,
            seed=seed,
            environment=environment,
            rail=None if task.all_rails else its_rails[0],
            host_root=str(self._settings.host_root),
        )
        return await rank.prepare(self._workers, order)

    async def run(self) -> Reported:
        async def run(rank: RankProcess) -> Transfer:
            limit_s = limits.transfer_limit_s(rank.task.all_rails, self._simulated)
            transfer = await rank.run(limit_s, self._rails_of(rank.task))
            if transfer.ending == "failed" and (down := rails.down(self._rails_of(rank.task))):
                transfer = ended("failed", f"{down[0]} has no link")
            if fault := rank.gpu_fault:
                self._emit(Incident(self._gpu_of(rank.task).index, fault.code, str(fault)))
            return transfer

        return Reported(await asyncio.gather(*map(run, self._ranks)))

    def take(self, message: GroupKey | GiveUp) -> None:
        for rank in self._ranks:
            if rank.task.group == message.group:
                rank.take(message)
