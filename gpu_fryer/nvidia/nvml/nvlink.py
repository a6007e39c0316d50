"""What the driver knows of a card's NVLinks, and of the NVSwitch fabric behind them."""

import ctypes
from collections import Counter

import pynvml as nv

from gpu_fryer.nvidia.nvml.calls import Field, NvmlQuery, flag, total
from gpu_fryer.records.events import DriverState

# The fields behind each counter of DriverState: one for each link, and totals up to Ampere.
_COUNTERS: dict[str, tuple[list[int], list[int]]] = {
    "nvlink_errors": (
        [nv.NVML_FI_DEV_NVLINK_ERROR_DL_CRC],
        [
            nv.NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL,
            nv.NVML_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL,
        ],
    ),
    "nvlink_replays": (
        [nv.NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY],
        [nv.NVML_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL],
    ),
    "nvlink_recoveries": (
        [nv.NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY, nv.NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS],
        [nv.NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL],
    ),
    # NVLink 5 has forward error correction, and counts what that could not repair.
    "nvlink_bad_packets": (
        [
            nv.NVML_FI_DEV_NVLINK_COUNT_MALFORMED_PACKET_ERRORS,
            nv.NVML_FI_DEV_NVLINK_COUNT_BUFFER_OVERRUN_ERRORS,
            nv.NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS,
            nv.NVML_FI_DEV_NVLINK_COUNT_LOCAL_LINK_INTEGRITY_ERRORS,
        ],
        [],
    ),
}
_NEWER_COUNTERS = {
    "nvlink_effective_errors": nv.NVML_FI_DEV_NVLINK_COUNT_EFFECTIVE_ERRORS,
    "nvlink_symbol_errors": nv.NVML_FI_DEV_NVLINK_COUNT_SYMBOL_ERRORS,
}
_UNREGISTERED = {
    nv.NVML_GPU_FABRIC_STATE_NOT_STARTED: "its registration with Fabric Manager has not started",
    nv.NVML_GPU_FABRIC_STATE_IN_PROGRESS: "its registration with Fabric Manager has not completed",
}
# The health mask has two bits at each of these shifts: 1 for true, and 2 for false.
_HEALTH_FLAGS = {
    nv.NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_DEGRADED_BW: "its bandwidth is degraded",
    nv.NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_RECOVERY: "a route is being recovered",
    nv.NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_UNHEALTHY: "a route is unhealthy",
    nv.NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_ACCESS_TIMEOUT_RECOVERY: "an access has timed out",
}
_HEALTH_SUMMARIES = {
    nv.NVML_GPU_FABRIC_HEALTH_SUMMARY_UNHEALTHY: "the driver calls it unhealthy",
    nv.NVML_GPU_FABRIC_HEALTH_SUMMARY_LIMITED_CAPACITY: "its capacity is limited",
}


def read_links(query: NvmlQuery, state: DriverState) -> None:
    asked = {n: query(nv.nvmlDeviceGetNvLinkState, n) for n in range(nv.NVML_NVLINK_MAX_LINKS)}
    links = {link: up for link, up in asked.items() if flag(up) is not None}
    if not links:
        return
    state.nvlinks_up = sum(links.values())
    state.nvlinks_down = len(links) - state.nvlinks_up
    for name, (of_each_link, totals) in _COUNTERS.items():
        by_link: list[Field] = [(field, link) for field in of_each_link for link in links]
        count = total(query.fields(by_link).values())
        if count is None and totals:
            count = total(query.fields(totals).values())
        setattr(state, name, count)
    for name, field in _NEWER_COUNTERS.items():
        counts = (newer := NvmlQuery(query.handle)).fields((field, link) for link in links)
        setattr(state, name, None if newer.failure else total(counts.values()))
        query.add_errors_of(newer)


def far_ends(query: NvmlQuery) -> dict[str, int]:
    def far_end(link: int) -> str:
        kind = query(nv.nvmlDeviceGetNvLinkRemoteDeviceType, link)
        if kind == nv.NVML_NVLINK_DEVICE_TYPE_SWITCH:
            return "switch"
        pci = query(nv.nvmlDeviceGetNvLinkRemotePciInfo, link)
        return str(pci.busId) if pci else "unknown"

    links = range(nv.NVML_NVLINK_MAX_LINKS)
    return dict(Counter(far_end(n) for n in links if query(nv.nvmlDeviceGetNvLinkState, n) == 1))


def read_fabric(query: NvmlQuery, state: DriverState) -> None:
    """Each version of the call has more fields, and needs a newer driver."""
    for call, info in (
        (nv.nvmlDeviceGetGpuFabricInfoV, nv.c_nvmlGpuFabricInfo_v3_t()),
        (nv.nvmlDeviceGetGpuFabricInfoV, nv.c_nvmlGpuFabricInfo_v2_t()),
        (nv.nvmlDeviceGetGpuFabricInfo, nv.c_nvmlGpuFabricInfo_t()),
    ):
        if query(call, ctypes.byref(info)) is not None:
            break
    if info.state in _UNREGISTERED:
        state.fabric, state.fabric_detail = "down", _UNREGISTERED[info.state]
    # A GPU with no fabric may have an error in its status.
    elif (
        info.state != nv.NVML_GPU_FABRIC_STATE_COMPLETED
        or info.status == nv.NVML_ERROR_NOT_SUPPORTED
    ):
        return
    elif info.status:
        state.fabric = "down"
        state.fabric_detail = f"its registration failed with NVML error {info.status}"
    else:
        troubles = _troubles(getattr(info, "healthMask", 0), getattr(info, "healthSummary", 0))
        state.fabric = "degraded" if troubles else "up"
        state.fabric_detail = ", ".join(troubles) or None


def _troubles(mask: int, summary: int) -> list[str]:
    found = [text for shift, text in _HEALTH_FLAGS.items() if mask >> shift & 3 == 1]
    mistake = mask >> nv.NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_INCORRECT_CONFIGURATION & 0xF
    if mistake > nv.NVML_GPU_FABRIC_HEALTH_MASK_INCORRECT_CONFIGURATION_NONE:
        found.append(f"it is wrongly configured (reason {mistake})")
    return found or ([_HEALTH_SUMMARIES[summary]] if summary in _HEALTH_SUMMARIES else [])
