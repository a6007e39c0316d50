"""The talk with one GPU's ready worker. Orders that still stand pass to its replacement."""

import asyncio
from collections.abc import Callable

from gpu_fryer.processes.children import Child
from gpu_fryer.processes.protocol import (
    CheckStarted,
    InjectFault,
    Message,
    PauseBurn,
    RunCheck,
    StartBurn,
    Worked,
    WorkerFault,
)
from gpu_fryer.records.events import (
    Check,
    CheckResult,
    Digest,
    Observation,
    Precision,
    Sample,
    Work,
    WrongBytes,
    WrongResult,
)


class WorkerSession:
    def __init__(self, emit: Callable[[Observation], None]) -> None:
        self._emit = emit
        self._worker: Child | None = None
        self._not_starting = asyncio.Event()
        self.turn: StartBurn | PauseBurn | None = None
        self._drills: list[WorkerFault] = []
        self._errand: tuple[Check, asyncio.Future[bool]] | None = None
        self.on: Check | None = None
        """The errand that the worker has begun. One that was only sent may never be read."""
        self._check_this_second: Check | None = None
        self._work: dict[Precision, Work] = {}

    @property
    def ready(self) -> bool:
        return self._worker is not None

    @property
    def awaited(self) -> bool:
        """Whether anyone still waits for the end of its errand."""
        return self._errand is not None and not self._errand[1].done()

    def connect(self, worker: Child) -> None:
        self._worker = worker
        self._not_starting.set()
        if self.turn:
            worker.send(self.turn)
        injector, self._drills = self._drills, []
        for fault in injector:
            self.drill(fault)

    def disconnect(self, for_good: bool = False) -> None:
        self._worker = None
        self._not_starting.set() if for_good else self._not_starting.clear()
        self._end_errand(completed=False)

    async def available(self) -> bool:
        """Wait out a restart. Returns False if there will be no more workers."""
        while not self._not_starting.is_set():
            await self._not_starting.wait()
        return self.ready

    def send(self, message: Message) -> None:
        if self._worker:
            self._worker.send(message)

    def take_turn(self, turn: StartBurn | PauseBurn) -> None:
        self.turn = turn
        self.send(turn)

    def drill(self, fault: WorkerFault) -> None:
        """A kill or a hang is done once it is sent, and a flipped bit once it has been caught."""
        self.send(InjectFault(fault))
        if not self.ready or fault not in ("kill", "hang"):
            self._drills.append(fault)

    async def perform(self, errand: RunCheck) -> bool:
        """Returns whether the present worker saw it through."""
        if not self.ready:
            return False
        self.send(errand)
        self._errand = errand.check, asyncio.get_running_loop().create_future()
        return await self._errand[1]

    def _end_errand(self, completed: bool) -> None:
        if self._errand and not self._errand[1].done():
            self._errand[1].set_result(completed)
        self._errand = self.on = None

    def hear(self, message: Message) -> None:
        match message:
            case Worked(work):
                self._work.setdefault(work.precision, Work(work.precision)).add(work)
            case CheckStarted(check):
                self.on = self._check_this_second = check
            case Digest():
                self._emit(message)
            case WrongResult() | WrongBytes():
                self._emit(message)
                self._drills = [d for d in self._drills if d not in ("bitflip", message.check)]
            case CheckResult():
                self._emit(message)
                self.on = None
                if self._errand and self._errand[0] == message.check:
                    self._end_errand(completed=True)

    def add_work_to(self, sample: Sample) -> None:
        """Hand over what was reported since the last call."""
        sample.work, self._work = list(self._work.values()), {}
        sample.check, self._check_this_second = self._check_this_second, self.on
        sample.nops = sum(work.products for work in sample.work)
        if seconds := sum(work.seconds for work in sample.work):
            sample.flops = round(sum(work.flop for work in sample.work) / seconds)
