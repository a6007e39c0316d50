"""The driver check: what NVML knows. Errors that grew during the run are faults; older ones are
warnings."""

import math
import re

from gpu_fryer.checks import driver_nvlink
from gpu_fryer.checks.error_counts import judge_growth
from gpu_fryer.checks.spec import CheckSpec, Coverage, RuleResults
from gpu_fryer.evidence import limits
from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.nvidia import xid
from gpu_fryer.records.base import PcieLink
from gpu_fryer.records.codes import Code

_STORMS = {
    "ecc_corrected": (Code.ECC_STORM, "corrected ECC errors", limits.STORM_PER_MINUTE),
    "pcie_replays": (Code.PCIE_REPLAY_STORM, "PCIe replays", limits.STORM_PER_MINUTE),
    "nvlink_errors": (Code.NVLINK_ERRORS, "NVLink CRC errors", limits.NVLINK_STORM_PER_MINUTE),
    "nvlink_replays": (Code.NVLINK_ERRORS, "NVLink replays", limits.STORM_PER_MINUTE),
    "nvlink_effective_errors": (
        Code.NVLINK_ERRORS,
        "NVLink effective errors",
        limits.STORM_PER_MINUTE,
    ),
    "nvlink_bad_packets": (Code.NVLINK_ERRORS, "bad NVLink packets", limits.STORM_PER_MINUTE),
}
_NEVER_HARMLESS = {
    "ecc_uncorrected": (Code.UNCORRECTABLE_ECC, "uncorrectable ECC error(s)"),
    "nvlink_recoveries": (Code.NVLINK_ERRORS, "NVLink recoveries"),
    "nvlink_symbol_errors": (Code.NVLINK_ERRORS, "NVLink symbol error(s)"),
}
_HISTORY = {
    "ecc_uncorrected": "uncorrectable ECC error(s) since the driver was loaded",
    "ecc_uncorrected_ever": "uncorrectable ECC error(s) in its life",
    "remapped_rows": "remapped row(s)",
    "retired_pages": "retired page(s)",
}
LIFETIME_COUNTERS = {
    "ecc_uncorrected_ever": "uncorrectable ECC error(s)",
    "remapped_rows": "remapped row(s)",
    "retired_pages": "retired page(s)",
}
_REPAIRS = {
    "remap_failed": (Code.REMAP_FAILED, "a row remap has failed"),
    "remap_pending": (Code.REPAIR_PENDING, "a row remap is pending"),
    "retirement_pending": (Code.REPAIR_PENDING, "a page retirement is pending"),
    "repair_pending": (Code.REPAIR_PENDING, "a channel or TPC repair is pending"),
    "memory_unrepairable": (Code.REMAP_FAILED, "it has memory that cannot be repaired"),
    "sram_threshold_exceeded": (Code.SRAM_THRESHOLD, "its SRAM errors exceed NVIDIA's threshold"),
}
# These are often wired with fewer lanes than they, or their slots, claim.
_OFTEN_NARROW = re.compile(r"GEFORCE|RTX|\b(T4G?|P4|L4|A2|A10G?|A16)\b", re.IGNORECASE)
_PARTS = {
    "ECC": "ecc_uncorrected",
    "row remaps": "remapped_rows",
    "retired pages": "retired_pages",
    "PCIe replays": "pcie_replays",
    "NVLink state": "nvlinks_up",
    "NVLink errors": "nvlink_errors",
}


def _new_faults(gpu: GpuEvidence, evidence: Evidence) -> RuleResults:
    for name, (code, what) in _NEVER_HARMLESS.items():
        if growth := gpu.driver.growth(name):
            yield judge_growth(growth, what, code, limit=0)


def _error_counts(gpu: GpuEvidence, evidence: Evidence) -> RuleResults:
    for name, (code, what, limit) in _STORMS.items():
        if growth := gpu.driver.growth(name):
            yield judge_growth(growth, what, code, limit)


def _earlier_errors(gpu: GpuEvidence, evidence: Evidence) -> RuleResults:
    first, before = gpu.driver.first, gpu.last_burn.counters if gpu.last_burn else {}
    new = [
        f"{first[name] - count} {what} (now {first[name]} in all)"
        for name, what in LIFETIME_COUNTERS.items()
        if first.get(name, 0) > (count := before.get(name, math.inf))
    ]
    old = [f"{n} {what}" for name, what in _HISTORY.items() if (n := first.get(name))]
    if new:
        yield Code.NEW_ERRORS, f"since its last burn, it has had {', '.join(new)}"
    elif old:
        yield Code.OLD_ERRORS, f"from before this run, it has {', '.join(old)}"


def _repairs(gpu: GpuEvidence, evidence: Evidence) -> RuleResults:
    yield from (finding for name, finding in _REPAIRS.items() if gpu.driver.most.get(name))
    if gpu.driver.recovery_action not in (None, "none"):
        yield Code.RESET_REQUIRED, f"the driver's recovery action is: {gpu.driver.recovery_action}"


def _xids(gpu: GpuEvidence, evidence: Evidence) -> RuleResults:
    alone = gpu.setup and not gpu.info.mig_parent
    ours = xid.FROM_APPLICATIONS.intersection(gpu.driver.undisturbed_xids if alone else [])
    for number in sorted(gpu.driver.xids):
        fatal = number in xid.FATAL or number in ours
        yield (
            Code.FATAL_XID if fatal else Code.MINOR_XID,
            f"the driver raised {xid.describe(number)}",
        )


def _pcie(gpu: GpuEvidence, evidence: Evidence) -> RuleResults:
    if not (best := gpu.info.max_pcie) or gpu.sensors.poor_pcie_s.most < gpu.sustained_s:
        return
    seconds = gpu.sensors.pcie_s
    poorer = [link for link in seconds if best.exceeds(*link)]
    link = PcieLink(*max(poorer, key=seconds.__getitem__))
    shown_possible = any(
        PcieLink(*other_link).bytes_per_s > link.bytes_per_s
        for other in (gpu, *evidence.same_model(gpu))
        for other_link in other.sensors.pcie_s
    )
    # A virtual machine cannot see its slot, and clouds do put x16 cards in x8 ones.
    info = gpu.info
    slot_may_explain = not info.slot_known and link.generation >= best.generation - 1
    in_doubt = info.virtualization or slot_may_explain or _OFTEN_NARROW.search(info.name or "")
    code = Code.PCIE_DEGRADED if shown_possible or not in_doubt else Code.WEAK_LINK
    yield code, f"under load its link ran at {link}, and {best} is possible"


def _temperatures(gpu: GpuEvidence, evidence: Evidence) -> RuleResults:
    info, sensors = gpu.info, gpu.sensors
    core, memory = (
        sensors.stats["temp_celsius"].most or 0,
        sensors.stats["memory_temp_celsius"].most or 0,
    )
    if sensors.too_hot_s.most >= min(limits.THROTTLED_S, max(evidence.seconds, 1)):
        yield (
            Code.TOO_HOT,
            f"it reached {core}°C, and its slowdown limit is {info.slowdown_celsius}°C",
        )
    elif info.max_celsius and core >= info.max_celsius:
        yield Code.RUNNING_HOT, f"it reached {core}°C, and is rated for {info.max_celsius}°C"
    # A healthy card slows down so as to stay at this limit, which the throttling rule then sees.
    if (rated := info.max_memory_celsius) and memory >= rated:
        code = Code.TOO_HOT if memory > rated + limits.OVERSHOOT_CELSIUS else Code.RUNNING_HOT
        yield code, f"its memory reached {memory}°C, and is rated for {rated}°C"


def _unanswered(gpu: GpuEvidence, evidence: Evidence) -> RuleResults:
    last, said = gpu.driver.last, evidence.unreachable(gpu)
    if last and last.error and not said:
        yield Code.SENSORS_SILENT, f"the driver's health queries fail: {last.error}"


def _list_parts(parts: Coverage, gpu: GpuEvidence, evidence: Evidence) -> None:
    driver = gpu.driver
    known = {name: field in driver.first for name, field in _PARTS.items()} | {
        "recovery action": driver.recovery_action,
        "NVLink fabric": driver.fabric,
        "temperature limits": gpu.info.slowdown_celsius,
    }
    parts.add(known, parts.not_run if driver.last and driver.last.error else parts.unsupported)
    under_load = {
        "Xid events": driver.most.get("xids_watched"),
        "PCIe link": gpu.info.max_pcie and gpu.sensors.pcie_s,
    }
    if gpu.run.duration_s and gpu.setup:
        parts.add(under_load, parts.unsupported)
    else:
        parts.not_run.extend(under_load)


SPEC = CheckSpec(
    "driver",
    default=True,
    puts_load=False,
    completed=lambda gpu, evidence: gpu.driver.last is not None,
    rules=(
        _error_counts,
        _earlier_errors,
        _repairs,
        _unanswered,
        driver_nvlink.links,
        _pcie,
        _temperatures,
    ),
    rules_of_every_run=(_xids, _new_faults, driver_nvlink.fabric),
    list_parts=_list_parts,
    injections=("ecc", "xid"),
)
