"""What was checked on a GPU, what it does not support, and what was not run."""

from typing import NamedTuple, get_args

from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.records.events import Check
from gpu_fryer.verdict.rules.speed import peers, reference_floor

_DRIVER_PARTS = {
    "ECC": "ecc_uncorrected",
    "row remaps": "remapped_rows",
    "retired pages": "retired_pages",
    "PCIe replays": "pcie_replays",
    "NVLink state": "nvlinks_up",
    "NVLink errors": "nvlink_errors",
}


class Coverage(NamedTuple):
    checked: list[str]
    unsupported: list[str]
    not_run: list[str]

    def sort(self, parts: dict[str, object], otherwise: list[str]) -> None:
        for name, done in parts.items():
            (self.checked if done else otherwise).append(name)


def coverage(seen: GpuEvidence, evidence: Evidence) -> Coverage:
    lists = Coverage([], [], [])
    for check in get_args(Check):
        result = seen.checks.get(check)
        if result and check in result.unsupported:
            lists.unsupported.append(check)
            continue
        lists.sort({check: seen.completed(check)}, lists.not_run)
        if result:
            lists.unsupported.extend(f"{check} in {mode}" for mode in result.unsupported)
    if seen.checked:
        _of_the_burn(lists, seen, evidence)
    if seen.sensors.answered_s:
        _of_the_sensors(lists, seen)
    if seen.completed("driver"):
        _of_the_driver(lists, seen)
    return lists


def _of_the_burn(lists: Coverage, seen: GpuEvidence, evidence: Evidence) -> None:
    for load in seen.setup.loads if seen.setup else []:
        name = load.precision
        lists.sort({name: name in seen.speeds}, lists.not_run)
        lists.sort({f"{name} against a reference": reference_floor(seen, name)}, lists.unsupported)
        if not load.shifted:
            lists.unsupported.append(f"shifted rows in {name}")
    comparisons: dict[str, object] = {
        "speed against peers": all(peers(seen, name, evidence) for name in seen.speeds),
        "speed over time": all(tally.early_and_late() for tally in seen.speeds.values()),
    }
    lists.sort(comparisons, lists.not_run)
    sensors = seen.sensors
    clock = sensors.clock_readable and seen.gpu.max_sm_clock_mhz
    lists.sort({"power": sensors.power_readable, "clock": clock}, lists.unsupported)


def _of_the_sensors(lists: Coverage, seen: GpuEvidence) -> None:
    sensors = seen.sensors
    parts: dict[str, object] = {
        "temperature": sensors.temp_celsius.count,
        "memory temperature": sensors.memory_temp_celsius.count,
        "throttling": sensors.throttle_readable,
        "power limit": sensors.power_limit_w.count,
    }
    lists.sort(parts, lists.unsupported)


def _of_the_driver(lists: Coverage, seen: GpuEvidence) -> None:
    driver = seen.driver
    unread = lists.not_run if driver.last and driver.last.error else lists.unsupported
    lists.sort({name: field in driver.first for name, field in _DRIVER_PARTS.items()}, unread)
    known = {
        "recovery action": driver.recovery_action,
        "NVLink fabric": driver.fabric,
        "temperature limits": seen.gpu.slowdown_celsius,
    }
    lists.sort(dict(known), unread)
    over_time: dict[str, object] = {
        "Xid events": driver.most.get("xids_watched"),
        "PCIe link": seen.gpu.max_pcie and seen.sensors.pcie_s,
    }
    if seen.run.duration_s and seen.setup:
        lists.sort(over_time, lists.unsupported)
    else:
        lists.not_run.extend(over_time)
