"""One card as NVML shows it, and its readings."""

import ctypes
import re
import time
from contextlib import suppress

import pynvml as nv

from gpu_fryer.errors import FindingError
from gpu_fryer.nvidia.nvml import calls, identity, state
from gpu_fryer.nvidia.nvml.calls import NvmlQuery, error_text, plausible, watts
from gpu_fryer.nvidia.throttling import ThrottleMeter, is_flagged
from gpu_fryer.processes.protocol import Attach, Card, Driver, Read, Reading, Usage
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import Gpu, Throttle
from gpu_fryer.units import GIB

_THROTTLE_NS_FIELDS: dict[Throttle, int] = {
    "HW_THERMAL_SLOWDOWN": nv.NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_THERM_SLOWDOWN,
    "HW_POWER_BRAKE_SLOWDOWN": nv.NVML_FI_DEV_CLOCKS_EVENT_REASON_HW_POWER_BRAKE_SLOWDOWN,
    "SW_THERMAL_SLOWDOWN": nv.NVML_FI_DEV_CLOCKS_EVENT_REASON_SW_THERM_SLOWDOWN,
}
# Drivers in this range have those three under ids that are this much lower.
_EARLY_DRIVERS, _EARLY_ID_OFFSET = ([575], [580, 82]), 18
# A desktop has compute processes too, and they hold less than this.
_DESKTOP_BYTES = GIB
# A card that cannot be identified is tried this often, within the wait of `status`.
_ATTEMPTS, _RETRY_S = 5, 0.4


def start(library: str) -> Driver:
    try:
        # pynvml has no parameter for this, and loads its default only if this is unset.
        nv.nvmlLib = ctypes.CDLL(library)
        nv.nvmlInit()
        driver = Driver(nv.nvmlDeviceGetCount(), None)
    except OSError as error:
        raise FindingError(Code.NO_DRIVER, f"NVML could not be loaded: {error}") from error
    except nv.NVMLError as error:
        # Unknown Error here is most often a container that has lost access to its devices.
        code = Code.GPU_LOST if error.value == nv.NVML_ERROR_GPU_IS_LOST else Code.NO_DRIVER
        raise FindingError(code, f"NVML would not start: {error_text(error)}") from error
    with suppress(nv.NVMLError):
        driver.version = nv.nvmlSystemGetDriverVersion()
    return driver


def _open(order: Attach) -> tuple[NvmlQuery, Gpu] | None:
    """None for another job's card, which the device cgroup hides."""
    for attempt in range(_ATTEMPTS):
        time.sleep(_RETRY_S if attempt else 0)
        try:
            query = NvmlQuery(nv.nvmlDeviceGetHandleByIndex(order.card_index))
            return query, identity.describe(query, order.card_index, order.host_root)
        except nv.NVMLError as error:
            if error.value == nv.NVML_ERROR_NO_PERMISSION:
                return None
            code, text = calls.FAULTS.get(error.value, Code.SENSORS_SILENT), error_text(error)
    raise FindingError(code, f"the driver cannot reach it: {text}")


class NvmlCard:
    def __init__(self, order: Attach, driver: Driver) -> None:
        version = [int(number) for number in re.findall(r"\d+", driver.version or "")]
        offset = _EARLY_ID_OFFSET * (_EARLY_DRIVERS[0] <= version < _EARLY_DRIVERS[1])
        self._throttle_fields = {name: id_ - offset for name, id_ in _THROTTLE_NS_FIELDS.items()}
        self._throttling = ThrottleMeter()
        if not (opened := _open(order)):
            self.card = Card(None)
            return
        self._query, gpu = opened
        query = self._query
        self._read_at = time.monotonic()
        self._xids = state.XidWatch(query)
        # There (GH200, GB200) the kernel uses the GPU's memory, so "used" says nothing of jobs.
        self._is_numa_node = query(nv.nvmlDeviceGetNumaNodeId) is not None
        self.card = Card(
            gpu, query(nv.nvmlDeviceGetCudaComputeCapability), identity.local_cpus(query)
        )
        self._burnable = [(gpu, query)]
        if (mig := query(nv.nvmlDeviceGetMigMode)) and mig[0] == nv.NVML_DEVICE_MIG_ENABLE:
            self._burnable = list(identity.slices(query, gpu))
            self.card.slices = [each for each, _ in self._burnable]

    def read(self, order: Read) -> Reading:
        query = NvmlQuery(self._query.handle)
        celsius = query(nv.nvmlDeviceGetTemperatureV, nv.NVML_TEMPERATURE_GPU)
        if celsius is None:  # drivers before 565
            celsius = query(nv.nvmlDeviceGetTemperature, nv.NVML_TEMPERATURE_GPU)
        mask = query(nv.nvmlDeviceGetCurrentClocksEventReasons)
        if mask is None:  # drivers before 535
            mask = query(nv.nvmlDeviceGetCurrentClocksThrottleReasons)
        failed = query.errors and (celsius is None or mask is None)
        error = error_text(query.errors[0]) if failed else None
        fault = query.fault if failed else None
        health = None
        if order.with_state:
            health, health_fault = state.read(query.handle, self._xids.active)
            fault = fault or health_fault

        fields = query.fields([nv.NVML_FI_DEV_MEMORY_TEMP, *self._throttle_fields.values()])
        counters_ns = {name: fields[f] for name, f in self._throttle_fields.items() if f in fields}
        memory_celsius = fields.get(nv.NVML_FI_DEV_MEMORY_TEMP)
        now = time.monotonic()
        span_s, self._read_at = now - self._read_at, now
        generation = query(nv.nvmlDeviceGetCurrPcieLinkGeneration)
        return Reading(
            span_s=span_s,
            temp_celsius=plausible(celsius, calls.MAX_CELSIUS),
            memory_temp_celsius=plausible(memory_celsius, calls.MAX_CELSIUS),
            power_w=watts(query(nv.nvmlDeviceGetPowerUsage)),
            power_limit_w=watts(query(nv.nvmlDeviceGetEnforcedPowerLimit)),
            sm_clock_mhz=plausible(
                query(nv.nvmlDeviceGetClockInfo, nv.NVML_CLOCK_SM), calls.MAX_MHZ
            ),
            pcie_generation=plausible(generation, calls.MAX_PCIE_GENERATION),
            pcie_width=plausible(query(nv.nvmlDeviceGetCurrPcieLinkWidth), calls.MAX_PCIE_WIDTH),
            throttled_s=self._throttling.advance(mask, counters_ns, span_s),
            throttle_unflagged=mask is not None and not is_flagged(mask),
            usage={
                gpu.uuid or "": self._usage(NvmlQuery(its.handle)) for gpu, its in self._burnable
            },
            xids=self._xids.collect(),
            state=health,
            error=error,
            fault=fault,
            lost=query.met(nv.NVML_ERROR_GPU_IS_LOST),
        )

    def _usage(self, query: NvmlQuery) -> Usage:
        processes = query(nv.nvmlDeviceGetComputeRunningProcesses)
        if processes:
            drawing = query(nv.nvmlDeviceGetGraphicsRunningProcesses) or []
            desktop = {each.pid for each in drawing if (each.usedGpuMemory or 0) < _DESKTOP_BYTES}
            processes = [each for each in processes if each.pid not in desktop]
        # Version 1 would count the driver's own reservation as used.
        memory = query(nv.nvmlDeviceGetMemoryInfo, nv.nvmlMemory_v2)
        return Usage(
            None if processes is None else len(processes),
            None if self._is_numa_node else plausible(memory and memory.used, calls.MAX_BYTES),
        )
