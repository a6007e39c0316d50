"""What a card is, and what its limits are. None of it changes during a run."""

import ctypes
import re
from collections.abc import Iterator
from contextlib import suppress

import pynvml as nv
from msgspec.structs import replace

from gpu_fryer.host.pci import within_slot
from gpu_fryer.nvidia.nvml import calls, nvlink
from gpu_fryer.nvidia.nvml.calls import NvmlQuery, plausible
from gpu_fryer.records.base import PcieLink
from gpu_fryer.records.events import Gpu

_LEAST_TEMPERATURE_LIMIT = 50
_CPU_MASK_WORDS = 32
# Within NVML's platform info, where the slot's number follows. pynvml cannot read bytes that are 0.
_CHASSIS_SERIAL = slice(20, 36)
# These reach their CPU over another link, and report a narrow PCIe one when healthy.
_SUPERCHIP = re.compile(r"\bG[HB]\d+\b")


def _named(query: NvmlQuery, base: Gpu) -> Gpu:
    """Raises NVMLError if there is no UUID."""
    memory = query(nv.nvmlDeviceGetMemoryInfo, nv.nvmlMemory_v2)
    return replace(
        base,
        uuid=nv.nvmlDeviceGetUUID(query.handle).removeprefix("GPU-"),
        name=query(nv.nvmlDeviceGetName),
        memory_bytes=plausible(memory and memory.total, calls.MAX_BYTES),
    )


def describe(query: NvmlQuery, index: int, host_root: str) -> Gpu:
    def limit_celsius(kind: int) -> int | None:
        celsius = query(nv.nvmlDeviceGetTemperatureThreshold, kind)
        return plausible(celsius, calls.MAX_CELSIUS, _LEAST_TEMPERATURE_LIMIT)

    gpu = _named(query, Gpu(index=index))
    if pci := query(nv.nvmlDeviceGetPciInfo):
        gpu.pci_address, gpu.pci_device_id = pci.busId, f"{pci.pciDeviceId >> 16:04X}"
    gpu.serial, gpu.vbios = query(nv.nvmlDeviceGetSerial), query(nv.nvmlDeviceGetVbiosVersion)
    gpu.minor = query(nv.nvmlDeviceGetMinorNumber)
    gpu.nvlinks_to = nvlink.far_ends(NvmlQuery(query.handle))
    gpu.part_number = query(nv.nvmlDeviceGetBoardPartNumber) or None
    gpu.module_id = query(nv.nvmlDeviceGetModuleId)
    platform = nv.c_nvmlPlatformInfo_v2_t()
    known = query(nv.nvmlDeviceGetPlatformInfo, ctypes.byref(platform)) is not None
    if known and (serial := bytes(platform)[_CHASSIS_SERIAL].rstrip(b"\0")):
        gpu.chassis_serial = serial.decode(errors="replace")
        gpu.chassis_slot = bytes(platform)[_CHASSIS_SERIAL.stop]
    max_mhz = query(nv.nvmlDeviceGetMaxClockInfo, nv.NVML_CLOCK_SM)
    gpu.max_sm_clock_mhz = plausible(max_mhz, calls.MAX_MHZ)
    gpu.default_power_limit_w = calls.watts(query(nv.nvmlDeviceGetPowerManagementDefaultLimit))
    gpu.max_celsius = limit_celsius(nv.NVML_TEMPERATURE_THRESHOLD_GPU_MAX)
    gpu.slowdown_celsius = limit_celsius(nv.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN)
    gpu.max_memory_celsius = limit_celsius(nv.NVML_TEMPERATURE_THRESHOLD_MEM_MAX)
    mode = query(nv.nvmlDeviceGetVirtualizationMode)
    if mode == nv.NVML_GPU_VIRTUALIZATION_MODE_PASSTHROUGH:
        gpu.virtualization = "passthrough"
    elif mode == nv.NVML_GPU_VIRTUALIZATION_MODE_VGPU:
        gpu.virtualization = "vgpu"

    generation = plausible(query(nv.nvmlDeviceGetMaxPcieLinkGeneration), calls.MAX_PCIE_GENERATION)
    width = plausible(query(nv.nvmlDeviceGetMaxPcieLinkWidth), calls.MAX_PCIE_WIDTH)
    if generation and width and gpu.memory_bytes and not _SUPERCHIP.search(gpu.name or ""):
        link = PcieLink(generation, width)
        gpu.max_pcie, gpu.slot_known = within_slot(link, gpu.pci_address, host_root)
    return gpu


def slices(query: NvmlQuery, parent: Gpu) -> Iterator[tuple[Gpu, NvmlQuery]]:
    for place in range(query(nv.nvmlDeviceGetMaxMigDeviceCount) or 0):
        with suppress(nv.NVMLError):  # an empty place
            slice_query = NvmlQuery(nv.nvmlDeviceGetMigDeviceHandleByIndex(query.handle, place))
            yield _named(slice_query, replace(parent, mig_parent=parent.uuid)), slice_query


def local_cpus(query: NvmlQuery) -> list[int]:
    words = query(nv.nvmlDeviceGetCpuAffinity, _CPU_MASK_WORDS) or []
    return [cpu for cpu in range(64 * len(words)) if words[cpu // 64] >> cpu % 64 & 1]
