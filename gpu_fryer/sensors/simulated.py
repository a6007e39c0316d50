"""Simulated hardware: a card's sensors, a GPU's speed, and injected sensor faults."""

import time
from collections.abc import Collection

from gpu_fryer.evidence.references import reference_for
from gpu_fryer.planning.settings import SensorFault
from gpu_fryer.processes.protocol import Card, DeviceFacts, Read, Reading, SimulatedGpu, Usage
from gpu_fryer.records.base import PcieLink
from gpu_fryer.records.events import DriverState, Gpu, Throttle
from gpu_fryer.units import GIB

MAX_GPUS = 64
_NAME = "Simulated H100"
_MEMORY_BYTES = 80 * GIB
_SM_COUNT = 132
_UNLISTED_TFLOPS, _UNLISTED_MEMORY_GBPS, _UNLISTED_FABRIC_GBPS = 100, 500, 20
_NVLINK_GBPS = 20
_LINK = PcieLink(5, 16)
# As on an H100: memory runs at 1.19 times its reference, and copies at 87% of the link's rate.
_MEMORY_OVER_REFERENCE, _LINK_EFFICIENCY = 1.19, 0.87
# A healthy GPU is this far above its floor, so that `--inject slow` takes any model below it.
_ABOVE_FLOOR = 1.25
_THROTTLES: dict[SensorFault, Throttle] = {
    "thermal": "HW_THERMAL_SLOWDOWN",
    "power-brake": "HW_POWER_BRAKE_SLOWDOWN",
}
_HEALTHY_STATE = DriverState(
    gpu_idx=-1,
    ecc_on=True,
    ecc_corrected=0,
    ecc_uncorrected=0,
    ecc_uncorrected_ever=0,
    remapped_rows=0,
    remap_pending=False,
    remap_failed=False,
    recovery_action="none",
    pcie_replays=0,
    nvlinks_up=18,
    nvlinks_down=0,
    nvlink_errors=0,
    nvlink_recoveries=0,
    fabric="up",
    xids_watched=True,
)
_DOUBLE_BIT_XID = 48


def model_of(gpu: Gpu, capability: tuple[int, int] | None) -> SimulatedGpu:
    """A healthy GPU of this kind. NVML gives no memory size where memory is unified."""
    facts = DeviceFacts(
        free_bytes=gpu.memory_bytes or 0,
        unified=gpu.memory_bytes is None,
        capability=capability or (9, 0),
        sm_count=_SM_COUNT,
    )
    speeds = reference_for(gpu).speeds
    bf16, memory, fabric = (speeds.get(name) for name in ("bf16", "memory", "all_reduce"))
    bf16 = bf16 or speeds.get("fp16")
    link_bytes_per_s = (gpu.max_pcie or _LINK).bytes_per_s * _LINK_EFFICIENCY
    return SimulatedGpu(
        facts,
        1e12 * (bf16.least * _ABOVE_FLOOR if bf16 else _UNLISTED_TFLOPS),
        {
            "memory": 1e9
            * (memory.value * _MEMORY_OVER_REFERENCE if memory else _UNLISTED_MEMORY_GBPS),
            "host": link_bytes_per_s,
            "peer": 1e9 * _NVLINK_GBPS * sum(gpu.nvlinks_to.values()) or link_bytes_per_s,
            "fabric": 1e9 * (fabric.value if fabric else _UNLISTED_FABRIC_GBPS),
        },
    )


class SimulatedCard:
    """Answers as NvmlCard does, with the readings of a healthy H100."""

    def __init__(self, index: int) -> None:
        self._uuid = f"00000000-0000-0000-0000-{index:012d}"
        self._celsius = 35.0
        self._read_at = time.monotonic()
        gpu = Gpu(
            index=index,
            name=_NAME,
            uuid=self._uuid,
            pci_address=f"00000000:{index + 1:02X}:00.0",
            serial=f"SIM{index:04d}",
            pci_device_id="2330",
            minor=index,
            memory_bytes=_MEMORY_BYTES,
            max_sm_clock_mhz=1980,
            default_power_limit_w=700,
            max_celsius=87,
            slowdown_celsius=89,
            max_memory_celsius=95,
            max_pcie=_LINK,
            nvlinks_to={"switch": 18},
        )
        self.card = Card(gpu, (9, 0))

    def read(self, order: Read) -> Reading:
        now, loaded = time.monotonic(), order.loaded
        span_s, self._read_at = now - self._read_at, now
        self._celsius += ((65 if loaded else 35) - self._celsius) * min(span_s / 2, 1)
        return Reading(
            span_s=span_s,
            temp_celsius=round(self._celsius),
            memory_temp_celsius=round(self._celsius) + 2,
            power_w=698 if loaded else 126,
            power_limit_w=700,
            sm_clock_mhz=1335 if loaded else 1980,
            pcie_generation=_LINK.generation,
            pcie_width=_LINK.width,
            throttled_s={},
            state=_HEALTHY_STATE if order.with_state else None,
            usage={self._uuid: Usage(0, 0)},
        )


def apply_sensor_faults(reading: Reading, faults: Collection[SensorFault]) -> Reading:
    """The reading that a card with these faults would have given."""
    if "lost" in faults or "silent" in faults:
        return Reading(error="injected fault", lost="lost" in faults)
    for fault, reason in _THROTTLES.items():
        if fault in faults:
            reading.throttled_s = {**(reading.throttled_s or {}), reason: reading.span_s}
    if "thermal" in faults:
        reading.temp_celsius = 86
    if "ecc" in faults and reading.state:
        reading.state.ecc_uncorrected = (reading.state.ecc_uncorrected or 0) + 1
    if "xid" in faults:
        reading.xids.append(_DOUBLE_BIT_XID)
    if "low-clock" in faults:
        reading.sm_clock_mhz = reading.sm_clock_mhz and reading.sm_clock_mhz / 4
        reading.power_w = reading.power_w and reading.power_w / 5
    return reading
