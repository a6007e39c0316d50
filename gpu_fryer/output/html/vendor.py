"""What a technician needs to find a card, and what its vendor asks for."""

from collections.abc import Iterator

from gpu_fryer.checks import node_kernel_log, node_pci
from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.output import summary

Facts = Iterator[tuple[str, list[str]]]

_COUNTERS = {
    "ECC errors": {
        "ecc_corrected": "corrected",
        "ecc_uncorrected": "uncorrectable",
        "ecc_uncorrected_ever": "uncorrectable in its life",
    },
    "Memory repairs": {"remapped_rows": "remapped rows", "retired_pages": "retired pages"},
    "PCIe": {"pcie_replays": "replays"},
    "NVLink": {
        "nvlinks_up": "links up",
        "nvlinks_down": "links down",
        "nvlink_errors": "CRC errors",
        "nvlink_replays": "replays",
        "nvlink_recoveries": "recoveries",
        "nvlink_bad_packets": "bad packets",
        "nvlink_effective_errors": "effective errors",
        "nvlink_symbol_errors": "symbol errors",
    },
}


def facts(evidence: Evidence, gpu: GpuEvidence) -> Facts:
    """Each name, with its lines."""
    info, device = gpu.info, evidence.node.devices.get(gpu.address)
    always = {
        "Model": info.name,
        "Serial number": info.serial,
        "Part number": info.part_number,
        "UUID": info.uuid,
        "PCI address": info.pci_address,
        "VBIOS": info.vbios,
        "Driver": evidence.driver_version,
        "Chassis serial number": evidence.node.chassis.serial,
    }
    yield from ((name, [value or "unknown"]) for name, value in always.items())
    narrowest = device and node_pci.narrowest(device)
    if_known = {
        "Chassis model": evidence.node.chassis.model,
        "Slot": device and device.slot,
        "Module": info.module_id,
        "Rack serial number": info.chassis_serial,
        "Slot in the rack": info.chassis_slot,
        "Narrowest PCIe link": narrowest and f"{narrowest[1]}, at {narrowest[0]}",
        **dict(_counters(gpu)),
    }
    yield from ((name, [str(value)]) for name, value in if_known.items() if value not in (None, ""))
    if gpu.past:
        events = (
            f"{e.at}: {', '.join(e.codes)}" + (f" cleared by {e.cleared}" if e.cleared else "")
            for e in gpu.past.latest
        )
        yield "History", [summary.earlier_failures(gpu.past) or "", *events]
    if lines := kernel_lines(evidence, gpu):
        yield "Kernel log", lines


def _counters(gpu: GpuEvidence) -> Iterator[tuple[str, str]]:
    def count(field: str, what: str) -> str | None:
        if (value := getattr(gpu.driver.last, field, None)) is None:
            return None
        grown = value - gpu.driver.first[field]
        return f"{value} {what}" + (f" ({grown:+} in this run)" if grown else "")

    for title, fields in _COUNTERS.items():
        yield title, ", ".join(filter(None, (count(*each) for each in fields.items())))


def kernel_lines(evidence: Evidence, gpu: GpuEvidence | None) -> list[str]:
    """The last of each kind. With no GPU, those about other devices."""
    node, ours = evidence.node, {each.address for each in evidence.gpus.values()}
    earlier = {e.key: e for e in node_kernel_log.uncleared(evidence)} | node.earlier_errors
    return [
        f"[{error.uptime_us / 1e6:.6f}] {error.line}"
        + (f" (the last of {error.count})" if error.count > 1 else "")
        for error in sorted(
            [*earlier.values(), *node.new_errors.values()], key=lambda e: e.sequence
        )
        if (error.address == gpu.address if gpu else error.address not in ours)
    ]
