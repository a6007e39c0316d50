"""One GPU's worker: it burns, runs checks, and answers its supervisor between any two steps."""

import ctypes
import signal
import time
from collections.abc import Iterator

from gpu_fryer.errors import FindingError
from gpu_fryer.nvidia.cuda_errors import classify
from gpu_fryer.processes.channel import ParentChannel
from gpu_fryer.processes.protocol import (
    CheckStarted,
    CopyWith,
    EndCheck,
    Finished,
    InjectFault,
    Open,
    OpenRank,
    PauseBurn,
    Prepare,
    Ready,
    RunCheck,
    StartBurn,
    Stop,
)
from gpu_fryer.records.events import CheckResult
from gpu_fryer_kernels import network_rank
from gpu_fryer_kernels.checks import CHECKS
from gpu_fryer_kernels.context import CheckContext
from gpu_fryer_kernels.devices.base import DeviceEvent
from gpu_fryer_kernels.devices.cuda import CudaDevice
from gpu_fryer_kernels.devices.simulated import SimulatedDevice
from gpu_fryer_kernels.matmul.loop import MatmulLoop
from gpu_fryer_kernels.not_run import NotRun
from gpu_fryer_kernels.reporter import HEARTBEAT_S, Reporter


def _return_free_memory() -> None:
    """CUDA unpacks kernels in the heap, and the C library would keep what it then frees."""
    ctypes.CDLL(None).malloc_trim(0)


def serve(channel: ParentChannel) -> None:
    order, context = channel.receive(), None
    try:
        if isinstance(order, OpenRank):
            return network_rank.serve(channel, order)
        assert isinstance(order, Open), order
        device = SimulatedDevice(order.model) if order.model else CudaDevice(order)
        channel.send(device.facts)
        context = CheckContext(
            device, channel.expect(Prepare), Reporter(channel.send, order.gpu.index)
        )
        _return_free_memory()
        channel.send(Ready(context.setup))
        return WorkerLoop(channel, context).run()
    except (RuntimeError, AssertionError) as error:  # a CPU build of torch raises the latter
        if code := classify(str(error), under_load=context is not None):
            raise FindingError(code, str(error).strip().splitlines()[0]) from error
        raise


class WorkerLoop:
    def __init__(self, channel: ParentChannel, context: CheckContext) -> None:
        self._channel, self._context = channel, context
        self._turn: StartBurn | None = None
        self._burn: MatmulLoop | None = None
        self._check: Iterator[None] | None = None

    def run(self) -> None:
        context = self._context
        while signal.SIGTERM not in signal.sigpending():
            idle = not (self._turn or self._check) or (context.waiting and not context.orders)
            if not self._channel.has_message(HEARTBEAT_S if idle else 0):
                self._step()
                continue
            match self._channel.receive():
                case InjectFault(fault):
                    self._context.injector.start(fault)
                case StartBurn() as turn:
                    self._turn = turn
                    if counted_to := self._end_burn():
                        self._start_burn(turn, counted_to)
                case PauseBurn():
                    self._turn = None
                    self._end_burn()
                case RunCheck() as order:
                    self._end_burn()
                    context.orders.clear()
                    self._check, context.waiting = self._run_check(order), False
                case CopyWith() | EndCheck() as step:
                    context.orders.append(step)
                case Stop():
                    self._end_burn()
                    return self._channel.send(Finished())
        # Schedulers send SIGTERM to the whole job. Check the last results before obeying it.
        self._end_burn()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        return None

    def _step(self) -> None:
        if self._check:
            next(self._check, None)
        elif self._burn:
            return self._burn.step()
        elif self._turn:
            self._start_burn(self._turn, None)
        return self._context.reporter.heartbeat()

    def _start_burn(self, turn: StartBurn, counted_to: DeviceEvent | None) -> None:
        loads, worked = self._context.burn_loads, self._context.reporter.worked
        load = loads[turn.number % len(loads)]
        self._burn = MatmulLoop(self._context, load, turn.seed, "burn", worked, counted_to)

    def _end_burn(self) -> DeviceEvent | None:
        burn, self._burn = self._burn, None
        if not burn:
            return None
        if "bitflip" in self._context.injector.flips:
            burn.step()
        counted_to = burn.finish()
        self._context.reporter.flush()
        return counted_to

    def _run_check(self, order: RunCheck) -> Iterator[None]:
        self._channel.send(CheckStarted(order.check))
        started, result = time.monotonic(), CheckResult(self._context.reporter.gpu_idx, order.check)
        try:
            yield from CHECKS[order.check](self._context, order, result)
        except NotRun as error:
            result.not_run = str(error)
        _return_free_memory()
        result.seconds = round(time.monotonic() - started, 3)
        self._check = None
        self._channel.send(result)
