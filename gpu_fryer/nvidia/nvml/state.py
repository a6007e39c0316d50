"""What the driver knows of a card's health: error counts, repairs, links and Xid events."""

import ctypes
from contextlib import suppress
from typing import Any

import pynvml as nv
from msgspec.structs import replace

from gpu_fryer.nvidia.nvml import nvlink
from gpu_fryer.nvidia.nvml.calls import NvmlQuery, flag, total
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import DriverState

_RETIRED = (nv.NVML_FI_DEV_RETIRED_SBE, nv.NVML_FI_DEV_RETIRED_DBE)
_RECOVERY_ACTIONS = (
    *("none", "reset the GPU", "reboot the node", "drain peer-to-peer traffic"),
    *("drain and reset the GPU", "recover the IMEX domain", "reset the bus", "reboot the system"),
)
_MAX_XIDS_AT_ONCE = 32


def read(handle: Any, xids_watched: bool) -> tuple[DriverState, Code | None]:
    """Also returns the fault that its errors mean, if they go on."""
    state = _read(query := NvmlQuery(handle), xids_watched)
    if state.error:
        state = _read(query := NvmlQuery(handle), xids_watched)
    return state, query.fault


def _read(query: NvmlQuery, xids_watched: bool) -> DriverState:
    def ecc(kind: int, period: int) -> int | None:
        return total([query(nv.nvmlDeviceGetTotalEccErrors, kind, period)])

    corrected = nv.NVML_MEMORY_ERROR_TYPE_CORRECTED
    uncorrected = nv.NVML_MEMORY_ERROR_TYPE_UNCORRECTED
    *remapped, pending, failed = query(nv.nvmlDeviceGetRemappedRows) or [None] * 4
    fields = query.fields([*_RETIRED, nv.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION])
    state = DriverState(
        gpu_idx=-1,
        ecc_on=flag((query(nv.nvmlDeviceGetEccMode) or [None])[0]),
        ecc_corrected=ecc(corrected, nv.NVML_VOLATILE_ECC),
        ecc_uncorrected=ecc(uncorrected, nv.NVML_VOLATILE_ECC),
        ecc_uncorrected_ever=ecc(uncorrected, nv.NVML_AGGREGATE_ECC),
        remapped_rows=total(remapped),
        remap_pending=flag(pending),
        remap_failed=flag(failed),
        retired_pages=total(map(fields.get, _RETIRED)),
        retirement_pending=flag(query(nv.nvmlDeviceGetRetiredPagesPendingStatus)),
        pcie_replays=total([query(nv.nvmlDeviceGetPcieReplayCounter)]),
        xids_watched=xids_watched,
    )
    action = total([fields.get(nv.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION)])
    if query.met(nv.NVML_ERROR_RESET_REQUIRED):
        action = action or 1
    if action is not None:
        known = action < len(_RECOVERY_ACTIONS)
        state.recovery_action = _RECOVERY_ACTIONS[action] if known else f"action {action}"
    _read_newer_flags(NvmlQuery(query.handle), state)
    # Totals with a part missing would look like links that are down, or like growth.
    link_query, with_links = NvmlQuery(query.handle), replace(state)
    nvlink.read_links(link_query, with_links)
    nvlink.read_fabric(fabric_query := NvmlQuery(query.handle), with_links)
    link_query.add_errors_of(fabric_query)
    if link_query.failure or link_query.fault:
        query.errors += link_query.errors
    else:
        state = with_links
    state.error = query.failure
    return state


def _read_newer_flags(query: NvmlQuery, state: DriverState) -> None:
    """Few cards and drivers have these, so no error in reading them counts as a sick driver."""
    if pending := query(nv.nvmlDeviceGetRepairStatus):
        state.repair_pending = 1 in pending
    state.memory_unrepairable = flag(query(nv.nvmlDeviceGetUnrepairableMemoryFlag_v1))
    sram = nv.c_nvmlEccSramErrorStatus_v1_t()
    if query(nv.nvmlDeviceGetSramEccErrorStatus, ctypes.byref(sram)) is not None:
        state.sram_threshold_exceeded = flag(sram.bThresholdExceeded)


class XidWatch:
    """The driver keeps each Xid from now on until it is collected."""

    def __init__(self, query: NvmlQuery) -> None:
        self._events: Any = None
        with suppress(nv.NVMLError):
            events = nv.nvmlEventSetCreate()
            nv.nvmlDeviceRegisterEvents(query.handle, nv.nvmlEventTypeXidCriticalError, events)
            self._events = events

    @property
    def active(self) -> bool:
        return self._events is not None

    def collect(self) -> list[int]:
        xids: list[int] = []
        with suppress(nv.NVMLError):  # a timeout: there are no more
            while self.active and len(xids) < _MAX_XIDS_AT_ONCE:
                xids.append(nv.nvmlEventSetWait_v2(self._events, 0).eventData)
        return xids
