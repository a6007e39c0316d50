"""One rank of a network test. Each is a new process, so that a hang costs only that process."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gpu_fryer.errors import FindingError
from gpu_fryer.network import limits
from gpu_fryer.network.messages import GiveUp, GroupKey, NetworkMessage, Task
from gpu_fryer.nvidia import nccl
from gpu_fryer.processes.children import Child, ChildGone, ForkServerClient
from gpu_fryer.processes.protocol import Finished, OpenRank, RankDone, StartRank, StoreKey
from gpu_fryer.records.network_events import MAX_TEXT_CHARS, Ending, Rail, Transfer
from gpu_fryer.supervision import diagnosis
from gpu_fryer.units import MIB

# After another rank has given up, this one may still have a cause of its own to report.
_GRACE_S = 1.0
# EFA spreads one GPU's data over up to four devices.
_MIN_SHARE_CARRIED = 0.1
_MAX_LOG_BYTES = 16 * MIB


def ended(ending: Ending, detail: str) -> Transfer:
    return Transfer(ending=ending, detail=" ".join(detail.split())[:MAX_TEXT_CHARS])


class RankProcess:
    def __init__(self, task: Task, send: Callable[[NetworkMessage], None]) -> None:
        self.task, self._send = task, send
        self._child: Child | None = None
        self._result: Transfer | None = None
        self.gpu_fault: FindingError | None = None
        self._given_up = asyncio.Event()
        self._log = os.memfd_create("nccl-log")
        self.log_path = Path(f"/proc/{os.getpid()}/fd/{self._log}")

    def _not_run(self, error: FindingError) -> Transfer:
        if error.code.severity == "unhealthy":
            self.gpu_fault = error
        return ended("not run", str(error))

    def fail(self, transfer: Transfer) -> None:
        self._result = transfer
        self._send(GiveUp(self.task.group))

    async def prepare(self, workers: ForkServerClient, order: OpenRank) -> None:
        self._child = child = workers.fork()
        try:
            async with asyncio.timeout(limits.START_S):
                await workers.wait_started(child, limits.START_S)
                child.send(order)
                await child.expect(Finished, None)
        except TimeoutError:
            self.fail(ended("not run", f"its worker did not start within {limits.START_S:g} s"))
        except ChildGone:
            self.fail(
                ended("not run", f"its worker {(await child.wait_exit()).exit_description()}")
            )
        except FindingError as error:
            self.fail(self._not_run(error))

    def take(self, message: GroupKey | GiveUp) -> None:
        if isinstance(message, GiveUp):
            self._given_up.set()
        elif self._child:
            self._child.send(StoreKey(message.key, message.value))

    async def run(self, limit_s: float, rails: list[Rail]) -> Transfer:
        if not self._result and self._child:
            try:
                async with asyncio.timeout(limit_s) as deadline:
                    watch = asyncio.create_task(self._end_early(deadline))
                    result = await self._listen(self._child)
            except TimeoutError:
                result = ended("failed", f"the transfer did not end within {limit_s:g} s")
                result = ended("no result", "") if self._given_up.is_set() else result
            finally:
                watch.cancel()
            self._result = self._with_path(result, rails)
            if self._result.ending in ("failed", "not run"):
                self._send(GiveUp(self.task.group))
        assert self._result
        return self._result

    async def _end_early(self, deadline: asyncio.Timeout) -> None:
        await self._given_up.wait()
        with suppress(RuntimeError):  # it has just expired
            deadline.reschedule(asyncio.get_running_loop().time() + _GRACE_S)

    async def _listen(self, child: Child) -> Transfer:
        child.send(StartRank())
        try:
            while isinstance(message := await child.receive(None), StoreKey):
                self._send(GroupKey(self.task.group, message.key, message.value))
        except FindingError as error:
            return self._not_run(error)
        except ChildGone:
            _, code, text = diagnosis.classify_exit(await child.wait_exit(), False, True, True)
            return self._not_run(FindingError(code, text)) if code else ended("failed", text)
        assert isinstance(message, RankDone), message
        return message.transfer

    def _with_path(self, result: Transfer, rails: list[Rail]) -> Transfer:
        path = nccl.path_in(os.pread(self._log, _MAX_LOG_BYTES, 0).decode(errors="replace"))
        if rails[0].rdma and path.sockets:
            return ended("bypassed", "NCCL used TCP sockets in place of RDMA")
        if result.ending == "failed":
            detail = "; ".join(filter(None, [path.warning, result.detail]))
            if rails[0].rdma and not path.started:
                return ended("not run", f"NCCL's ranks did not meet: {detail}")
            return ended("not run" if nccl.is_of_the_setup(detail) else "failed", detail)
        carried, sent = result.carried_bytes, result.checked_bytes
        if (
            result.ending == "passed"
            and carried is not None
            and carried < _MIN_SHARE_CARRIED * sent
        ):
            what = f"it carried {carried / MIB:.0f} of the {sent / MIB:.0f} MiB that were sent"
            return ended("bypassed", what)
        result.gpu_direct = path.gpu_direct if rails[0].rdma else None
        return result

    async def close(self) -> None:
        os.close(self._log)
        if self._child:
            await self._child.end()
