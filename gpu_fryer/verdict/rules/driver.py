"""Rules about what the driver knows. What grew during the run is a fault; the rest is history."""

import re
from collections.abc import Iterator

from gpu_fryer.evidence import limits
from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import PcieLink, Run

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


def new_faults(seen: GpuEvidence, run: Run, evidence: Evidence) -> Iterator[tuple[Code, str]]:
    for name, (code, what) in _NEVER_HARMLESS.items():
        if count := seen.driver.growth(name):
            yield code, f"{count} {what} during the run"


def error_counts(seen: GpuEvidence, run: Run, evidence: Evidence) -> Iterator[tuple[Code, str]]:
    driver = seen.driver
    for name, (code, what, limit) in _STORMS.items():
        if count := driver.growth(name):
            most = round(driver.rises[name].most)
            worst = f", {most} of them within a minute" if most < count else ""
            text = f"{count} {what} during the run{worst}; the limit is {limit} a minute"
            yield code if most > limit else Code.FEW_ERRORS, text
    if old := [f"{n} {what}" for name, what in _HISTORY.items() if (n := driver.first.get(name))]:
        yield Code.OLD_ERRORS, f"from before this run, it has {', '.join(old)}"


def repairs(seen: GpuEvidence, run: Run, evidence: Evidence) -> Iterator[tuple[Code, str]]:
    yield from (finding for name, finding in _REPAIRS.items() if seen.driver.most.get(name))
    if seen.driver.recovery_action not in (None, "none"):
        yield Code.RESET_REQUIRED, f"the driver's recovery action is: {seen.driver.recovery_action}"


def xids(seen: GpuEvidence, run: Run, evidence: Evidence) -> Iterator[tuple[Code, str]]:
    raised, alone = seen.driver.xids, seen.setup and not seen.gpu.mig_parent
    ours = limits.APPLICATION_XIDS.intersection(seen.driver.undisturbed_xids if alone else [])
    fatal = limits.FATAL_XIDS | ours
    for code, these in ((Code.FATAL_XID, raised & fatal), (Code.MINOR_XID, raised - fatal)):
        if these:
            yield code, f"the driver raised Xid {', '.join(map(str, sorted(these)))}"


def pcie(seen: GpuEvidence, run: Run, evidence: Evidence) -> Iterator[tuple[Code, str]]:
    if not (best := seen.gpu.max_pcie) or seen.sensors.poor_pcie_s.most < seen.sustained_s:
        return
    seconds = seen.sensors.pcie_s
    poorer = [link for link in seconds if best.exceeds(*link)]
    link = PcieLink(*max(poorer, key=seconds.__getitem__))
    shown_possible = any(
        PcieLink(*other_link).bytes_per_s > link.bytes_per_s
        for other in (seen, *evidence.same_model(seen))
        for other_link in other.sensors.pcie_s
    )
    # A virtual machine cannot see its slot, and clouds do put x16 cards in x8 ones.
    gpu = seen.gpu
    slot_may_explain = not gpu.slot_known and link.generation >= best.generation - 1
    in_doubt = gpu.virtualization or slot_may_explain or _OFTEN_NARROW.search(gpu.name or "")
    code = Code.PCIE_DEGRADED if shown_possible or not in_doubt else Code.WEAK_LINK
    yield code, f"under load its link ran at {link}, and {best} is possible"


def temperatures(seen: GpuEvidence, run: Run, evidence: Evidence) -> Iterator[tuple[Code, str]]:
    gpu, sensors = seen.gpu, seen.sensors
    core, memory = sensors.temp_celsius.most or 0, sensors.memory_temp_celsius.most or 0
    if sensors.too_hot_s.most >= min(limits.THROTTLED_S, max(evidence.seconds, 1)):
        yield (
            Code.TOO_HOT,
            f"it reached {core}°C, and its slowdown limit is {gpu.slowdown_celsius}°C",
        )
    elif gpu.max_celsius and core >= gpu.max_celsius:
        yield Code.RUNNING_HOT, f"it reached {core}°C, and is rated for {gpu.max_celsius}°C"
    # A sound card slows down so as to stay at this limit, which the throttling rule then sees.
    if (rated := gpu.max_memory_celsius) and memory >= rated:
        code = Code.TOO_HOT if memory > rated + limits.OVERSHOOT_CELSIUS else Code.RUNNING_HOT
        yield code, f"its memory reached {memory}°C, and is rated for {rated}°C"


def unanswered(seen: GpuEvidence, run: Run, evidence: Evidence) -> Iterator[tuple[Code, str]]:
    last, said = seen.driver.last, evidence.unreachable(seen)
    if last and last.error and not said:
        yield Code.SENSORS_SILENT, f"the driver's health queries fail: {last.error}"
