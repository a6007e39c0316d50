"""The messages to and from one GPU's worker. Orders still in force are sent to its replacement."""

import asyncio
from collections.abc import Callable

from gpu_fryer.checks import SPECS
from gpu_fryer.checks.spec import CheckSpec, Mode
from gpu_fryer.processes.children import Child
from gpu_fryer.processes.protocol import (
    CheckStarted,
    CopyStarted,
    InjectFault,
    Message,
    PauseBurn,
    RunCheck,
    StartBurn,
    Window,
    Worked,
    WorkerFault,
)
from gpu_fryer.records.events import (
    Check,
    CheckResult,
    Digest,
    Observation,
    PeerLink,
    Precision,
    Sample,
    Work,
    WrongBytes,
    WrongDigest,
    WrongResult,
)


class WorkerSession:
    def __init__(self, emit: Callable[[Observation], None]) -> None:
        self._emit = emit
        self._worker: Child | None = None
        self._not_starting = asyncio.Event()
        self.burn_order: StartBurn | PauseBurn | None = None
        self._injections: list[WorkerFault] = []
        self._pending: tuple[Check, asyncio.Future[bool]] | None = None
        self.current_check: Check | None = None
        """The check that the worker has started. One that was only sent may never be read."""
        self._check_this_second: Check | None = None
        self.last_result: CheckResult | None = None
        self.answers: asyncio.Queue[Window | CopyStarted | PeerLink | None] = asyncio.Queue()
        """Within a check of pairs. None says that the worker is gone."""
        self._work: dict[Precision, Work] = {}

    @property
    def ready(self) -> bool:
        return self._worker is not None

    @property
    def check_pending(self) -> bool:
        """Whether anyone still waits for the result of its check."""
        return self._pending is not None and not self._pending[1].done()

    @property
    def collective(self) -> CheckSpec | None:
        """The check that it is in, if that has several ranks."""
        spec = SPECS[self.current_check] if self.current_check else None
        return spec if spec and spec.mode is Mode.COLLECTIVE else None

    def connect(self, worker: Child) -> None:
        self._worker = worker
        self._not_starting.set()
        if self.burn_order:
            worker.send(self.burn_order)
        injections, self._injections = self._injections, []
        for fault in injections:
            self.inject(fault)

    def disconnect(self, permanently: bool = False) -> None:
        self._worker = None
        self._not_starting.set() if permanently else self._not_starting.clear()
        self._end_check(completed=False)
        self.answers.put_nowait(None)

    async def available(self) -> bool:
        """Wait for the end of a restart. Returns False if there will be no more workers."""
        while not self._not_starting.is_set():
            await self._not_starting.wait()
        return self.ready

    def send(self, message: Message) -> None:
        if self._worker:
            self._worker.send(message)

    def set_burn(self, turn: StartBurn | PauseBurn) -> None:
        self.burn_order = turn
        self.send(turn)

    def inject(self, fault: WorkerFault) -> None:
        """A kill or a hang is done once it is sent, and a flipped bit once it has been caught."""
        self.send(InjectFault(fault))
        if not self.ready or fault not in ("kill", "hang"):
            self._injections.append(fault)

    async def run_check(self, order: RunCheck) -> bool:
        """Returns whether the present worker completed it."""
        if not self.ready:
            return False
        self.send(order)
        self._pending = order.check, asyncio.get_running_loop().create_future()
        return await self._pending[1]

    def _end_check(self, completed: bool) -> None:
        if self._pending and not self._pending[1].done():
            self._pending[1].set_result(completed)
        self._pending = self.current_check = None

    def handle(self, message: Message) -> None:
        match message:
            case Worked(work):
                self._work.setdefault(work.precision, Work(work.precision)).add(work)
            case CheckStarted(check):
                self.current_check = self._check_this_second = check
            case Window() | CopyStarted() | PeerLink():
                self.answers.put_nowait(message)
            case Digest():
                self._emit(message)
            case WrongResult() | WrongBytes() | WrongDigest():
                self._emit(message)
                self._injections = [
                    d for d in self._injections if d not in ("bitflip", message.check)
                ]
            case CheckResult():
                self._emit(message)
                self.current_check, self.last_result = None, message
                if self._pending and self._pending[0] == message.check:
                    self._end_check(completed=True)

    def add_work_to(self, sample: Sample) -> None:
        """Add what was reported since the last call."""
        sample.work, self._work = list(self._work.values()), {}
        sample.check, self._check_this_second = self._check_this_second, self.current_check
        sample.nops = sum(work.products for work in sample.work)
        if seconds := sum(work.seconds for work in sample.work):
            sample.flops = round(sum(work.flop for work in sample.work) / seconds)
