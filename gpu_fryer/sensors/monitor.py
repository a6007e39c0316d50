"""The parent's view of one card: it keeps a poller going and gathers its readings."""

import asyncio
from collections.abc import Callable
from typing import get_args

from gpu_fryer.errors import FindingError
from gpu_fryer.evidence.limits import SENSORS_SILENT_S
from gpu_fryer.planning.settings import SensorFault
from gpu_fryer.processes.children import Child, ChildGone, ForkServerClient
from gpu_fryer.processes.clock import now
from gpu_fryer.processes.protocol import Attach, Card, Driver, Read, Reading
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import SENSORS, DriverState, Incident, Sample, Throttle, Xid
from gpu_fryer.sensors.simulated import apply_sensor_faults

# Without persistence mode, NVML takes seconds per GPU to start.
DRIVER_WAIT_S = 30.0
IDENTITY_WAIT_S = 10.0
ANSWER_WAIT_S = 4.0
# Monitoring systems give `status` about 5 s, and one stuck card must not hide the others.
_SHORT_TIMEOUT_S = 3.0
_PERIOD_S = 0.25
# The driver's state takes many calls to read, and its counters miss nothing in between.
_STATE_PERIOD_S = 5.0
# A failing GPU can raise the same Xid without pause.
_XID_REPEAT_S = 10.0
_MAX_RESTARTS = 3

# About the card. The receiver fills in the index of each GPU on it.
Report = Incident | DriverState | Xid


def _incident(code: Code, message: object) -> Incident:
    return Incident(-1, code, str(message))


class Monitor:
    def __init__(self, pollers: ForkServerClient, order: Attach, short_timeouts: bool) -> None:
        self._identity_wait_s = _SHORT_TIMEOUT_S if short_timeouts else IDENTITY_WAIT_S
        self._answer_wait_s = _SHORT_TIMEOUT_S if short_timeouts else ANSWER_WAIT_S
        self._pollers, self._order = pollers, order
        self._poller = self._start_poller()
        self._window: list[Reading] = []
        self._wanted = asyncio.Event()
        self._waiters: list[asyncio.Future[Reading]] = []
        self._trouble = "NVML calls do not return"
        self._state: DriverState | None = None
        self._state_due = now()
        self._failing_since: float | None = None
        self.failed = False
        """Whether it has been reported as lost, or as in need of a reset."""
        self._xid_due: dict[int, float] = {}
        self.card = Card(None)
        self.latest = Reading()
        self.loaded = False
        self.faults: set[SensorFault] = set()

    def _start_poller(self) -> Child:
        poller = self._pollers.fork()
        poller.send(self._order)
        return poller

    async def driver(self) -> Driver:
        try:
            await self._pollers.wait_started(self._poller, DRIVER_WAIT_S)
            return await self._poller.expect(Driver, DRIVER_WAIT_S)
        except (TimeoutError, ChildGone) as error:
            raise await self._silence(error, DRIVER_WAIT_S) from error

    async def identify(self) -> Card:
        try:
            return await self._poller.expect(Card, self._identity_wait_s)
        except (TimeoutError, ChildGone) as error:
            raise await self._silence(error, self._identity_wait_s) from error

    async def _silence(self, error: Exception, waited_s: float = 0) -> FindingError:
        if isinstance(error, TimeoutError):
            self.close()
            return FindingError(Code.SENSORS_SILENT, f"NVML gave no answer within {waited_s:.0f} s")
        dead = await self._poller.wait_exit()
        return FindingError(Code.SENSORS_SILENT, f"the NVML reader {dead.exit_description()}")

    def close(self) -> None:
        self._poller.kill()

    async def watch(self, report: Callable[[Report], None]) -> None:
        """Read until cancelled. A poller that dies is replaced; one that blocks may yet return."""
        for restarts in range(_MAX_RESTARTS + 1):
            try:
                if restarts:
                    await self._reattach()
                await self._poll(report)
            except ChildGone as error:
                self._trouble = str(await self._silence(error))
            except FindingError as error:
                self._trouble = str(error)
                if error.code.severity == "unhealthy":
                    self.failed = True
                    return report(_incident(error.code, error))
            report(_incident(Code.SENSORS_CRASHED, self._trouble))
        return None

    async def _reattach(self) -> None:
        self.close()
        self._poller = self._start_poller()
        await self.driver()
        found, known = (await self.identify()).gpu, self.card.gpu
        # NVML renumbers the cards when one drops off the bus.
        if not (found and known and found.uuid == known.uuid):
            raise FindingError(Code.SENSORS_SILENT, "NVML no longer lists it in the same place")

    async def _poll(self, report: Callable[[Report], None]) -> None:
        while True:
            self._wanted.clear()
            waiters = list(self._waiters)
            if with_state := bool(waiters or self.latest.fault) or now() >= self._state_due:
                self._state_due = now() + _STATE_PERIOD_S
            self._poller.send(Read(self.loaded, with_state))
            reading = apply_sensor_faults(await self._poller.expect(Reading, None), self.faults)
            self._trouble = reading.error or "NVML calls do not return"
            if not self.failed and (failure := self._failure(reading)):
                self.failed = True
                report(failure)
            if reading.state and reading.state != self._state:
                self._state = reading.state
                report(reading.state)
            for xid in reading.xids:
                if now() >= self._xid_due.get(xid, 0):
                    self._xid_due[xid] = now() + _XID_REPEAT_S
                    report(Xid(-1, xid))
            self.latest = reading
            self._window.append(reading)
            for waiter in waiters:
                if (self.failed or not (reading.error or reading.fault)) and not waiter.done():
                    waiter.set_result(reading)
            timer = asyncio.get_running_loop().call_later(_PERIOD_S, self._wanted.set)
            await self._wanted.wait()
            timer.cancel()

    def _failure(self, reading: Reading) -> Incident | None:
        if reading.lost:
            return _incident(Code.GPU_LOST, "the driver says that it has fallen off the bus")
        self._failing_since = (self._failing_since or now()) if reading.fault else None
        # It has failed if this lasts as long as would otherwise make its sensors silent.
        limit_s = self._answer_wait_s - 1 if self._waiters else SENSORS_SILENT_S - 1
        if reading.fault and now() - (self._failing_since or 0) >= limit_s:
            error = reading.error or (reading.state and reading.state.error) or "Reset Required"
            return _incident(reading.fault, f"the driver keeps answering with {error}")
        return None

    async def fresh_reading(self) -> Reading:
        """A reading that was begun after this call: a good one, unless the card has failed."""
        waiter: asyncio.Future[Reading] = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        self._wanted.set()
        try:
            return await asyncio.wait_for(waiter, self._answer_wait_s)
        except TimeoutError:
            message = f"its sensors stopped answering: {self._trouble}"
            raise FindingError(Code.SENSORS_SILENT, message) from None
        finally:
            self._waiters.remove(waiter)

    def take_sample(self) -> Sample:
        """The readings since the last call, as one sample that no GPU's work is in yet."""
        window, self._window = self._window, []
        sample = Sample(gpu_idx=-1, sensors_answered=any(not r.error for r in window))
        for field, spec in SENSORS.items():
            if values := [v for r in window if (v := getattr(r, field)) is not None]:
                setattr(sample, field, spec.combine(values))
        if spans := [r.throttled_s for r in window if r.throttled_s is not None]:
            sample.throttled_s = {
                reason: round(sum(span.get(reason, 0) for span in spans), 3)
                for reason in get_args(Throttle)
                if any(reason in span for span in spans)
            }
            sample.throttle_reason = next(iter(sample.throttled_s), None)
            sample.throttle_unflagged = bool(sample.throttled_s) and all(
                reading.throttle_unflagged for reading in window
            )
        return sample
