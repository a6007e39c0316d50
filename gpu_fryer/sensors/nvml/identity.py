"""What a card is, and what its limits are. None of it changes during a run."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pynvml as nv
from msgspec.structs import replace

from gpu_fryer.events import Gpu, PcieLink
from gpu_fryer.sensors.nvml import calls
from gpu_fryer.sensors.nvml.calls import Asker, plausible
from gpu_fryer.sensors.slots import within_slot

_LEAST_TEMPERATURE_LIMIT = 50
_CPU_MASK_WORDS = 32
# These reach their CPU over another link, and report a narrow PCIe one when healthy.
_SUPERCHIP = re.compile(r"\bG[HB]\d+\b")


def _named(ask: Asker, base: Gpu) -> Gpu:
    """Raises NVMLError if there is no UUID."""
    memory = ask(nv.nvmlDeviceGetMemoryInfo, nv.nvmlMemory_v2)
    return replace(
        base,
        uuid=nv.nvmlDeviceGetUUID(ask.handle).removeprefix("GPU-"),
        name=ask(nv.nvmlDeviceGetName),
        memory_bytes=plausible(memory and memory.total, calls.MAX_BYTES),
    )


def describe(ask: Asker, index: int, host_root: Path) -> Gpu:
    def limit_celsius(kind: int) -> int | None:
        celsius = ask(nv.nvmlDeviceGetTemperatureThreshold, kind)
        return plausible(celsius, calls.MAX_CELSIUS, _LEAST_TEMPERATURE_LIMIT)

    gpu = _named(ask, Gpu(index=index))
    if pci := ask(nv.nvmlDeviceGetPciInfo):
        gpu.pci_address, gpu.pci_device_id = pci.busId, f"{pci.pciDeviceId >> 16:04X}"
    gpu.serial, gpu.vbios = ask(nv.nvmlDeviceGetSerial), ask(nv.nvmlDeviceGetVbiosVersion)
    gpu.minor = ask(nv.nvmlDeviceGetMinorNumber)
    max_mhz = ask(nv.nvmlDeviceGetMaxClockInfo, nv.NVML_CLOCK_SM)
    gpu.max_sm_clock_mhz = plausible(max_mhz, calls.MAX_MHZ)
    gpu.default_power_limit_w = calls.watts(ask(nv.nvmlDeviceGetPowerManagementDefaultLimit))
    gpu.max_celsius = limit_celsius(nv.NVML_TEMPERATURE_THRESHOLD_GPU_MAX)
    gpu.slowdown_celsius = limit_celsius(nv.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN)
    gpu.max_memory_celsius = limit_celsius(nv.NVML_TEMPERATURE_THRESHOLD_MEM_MAX)
    mode = ask(nv.nvmlDeviceGetVirtualizationMode)
    if mode == nv.NVML_GPU_VIRTUALIZATION_MODE_PASSTHROUGH:
        gpu.virtualization = "passthrough"
    elif mode == nv.NVML_GPU_VIRTUALIZATION_MODE_VGPU:
        gpu.virtualization = "vgpu"

    generation = plausible(ask(nv.nvmlDeviceGetMaxPcieLinkGeneration), calls.MAX_PCIE_GENERATION)
    width = plausible(ask(nv.nvmlDeviceGetMaxPcieLinkWidth), calls.MAX_PCIE_WIDTH)
    if generation and width and gpu.memory_bytes and not _SUPERCHIP.search(gpu.name or ""):
        link = PcieLink(generation, width)
        gpu.max_pcie, gpu.slot_known = within_slot(link, gpu.pci_address, host_root)
    return gpu


def slices(ask: Asker, parent: Gpu) -> Iterator[tuple[Gpu, Asker]]:
    for place in range(ask(nv.nvmlDeviceGetMaxMigDeviceCount) or 0):
        with suppress(nv.NVMLError):  # an empty place
            ask_slice = Asker(nv.nvmlDeviceGetMigDeviceHandleByIndex(ask.handle, place))
            yield _named(ask_slice, replace(parent, mig_parent=parent.uuid)), ask_slice


def local_cpus(ask: Asker) -> list[int]:
    words = ask(nv.nvmlDeviceGetCpuAffinity, _CPU_MASK_WORDS) or []
    return [cpu for cpu in range(64 * len(words)) if words[cpu // 64] >> cpu % 64 & 1]
