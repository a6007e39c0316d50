"""The node check's rules about the driver's errors in the kernel log."""

from collections.abc import Collection, Iterator

from gpu_fryer.evidence.run import Evidence, GpuEvidence
from gpu_fryer.nvidia import xid
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import Incident
from gpu_fryer.records.node_events import KernelError
from gpu_fryer.units import time_text


def _describe(error: KernelError) -> str:
    if error.kind == "init":
        return "that the driver could not start the GPU"
    what = (xid.describe if error.kind == "Xid" else xid.describe_switch_error)(error.number)
    by_the_kernel = error.kind == "SXid" or error.number in xid.JUDGED_BY_THE_KERNEL
    severity = (" as fatal" if error.fatal else " as not fatal") if by_the_kernel else ""
    return what + severity + (f", {error.count} times" if error.count > 1 else "")


def _gpus_at(error: KernelError, evidence: Evidence) -> list[GpuEvidence]:
    return [gpu for gpu in evidence.gpus.values() if gpu.address == error.address]


def _minor(error: KernelError) -> Code:
    from_a_job = error.kind == "Xid" and error.number in xid.FROM_CRASHED_JOBS
    return Code.APPLICATION_XID if from_a_job else Code.MINOR_XID


def _of_the_node(
    error: KernelError, code: Code, what: str, evidence: Evidence
) -> Iterator[Incident]:
    """For a device that is not among the run's GPUs. One that was left out by choice is ignored."""
    if error.address in evidence.listed_addresses:
        return
    device, read = evidence.node.devices.get(error.address), evidence.node.has_read("PCI bus")
    given_away = bool(device and device.is_for_a_guest)
    # A GPU that has fallen off the bus stays in sysfs, and the whole node needs a reboot.
    hidden = given_away or (
        error.kind == "Xid"
        and error.number != xid.FALLEN_OFF_THE_BUS
        and (bool(device and device.driver) or not read)
    )
    what = f"for PCI {error.address}, {what}"
    yield Incident(None, code if error.fatal and not hidden else _minor(error), what, "node")


def new_errors(evidence: Evidence) -> Iterator[Incident]:
    for error in evidence.node.new_errors.values():
        what = f"the kernel logged {_describe(error)}"
        for gpu in (gpus := _gpus_at(error, evidence)):
            # NVML has reported it too, and the driver check judges that.
            judged = (
                error.number in gpu.driver.xids and error.number not in xid.JUDGED_BY_THE_KERNEL
            )
            if error.fatal and not judged:
                yield Incident(gpu.index, Code.FATAL_XID, what, "node")
            elif error.number not in gpu.driver.xids:
                yield Incident(gpu.index, _minor(error), what, "node")
        if not gpus:
            code = Code.FATAL_SXID if error.kind == "SXid" else Code.FATAL_XID
            yield from _of_the_node(error, code, what, evidence)


def uncleared(evidence: Evidence) -> list[KernelError]:
    """The errors from before the run, also those that the kernel has overwritten since."""
    node, run = evidence.node, evidence.run
    stored = run and run.boot_id and run.boot_id == node.known.boot_id
    errors = {
        error.key: error for error in node.known.kernel_errors if stored
    } | node.earlier_errors
    return [e for key, e in errors.items() if node.known.cleared_errors.get(key) != e.uptime_us]


def is_cleared_by(error: KernelError, passed: Collection[int], evidence: Evidence) -> bool:
    """Whether a burn that these GPUs passed clears it. An NVSwitch serves all the node's GPUs."""
    if gpus := _gpus_at(error, evidence):
        return all(gpu.index in passed for gpu in gpus)
    burned = {gpu.address for gpu in evidence.gpus.values() if gpu.index in passed}
    devices = evidence.node.devices.values()
    on_the_bus = {d.address for d in devices if d.kind == "gpu" and not d.is_for_a_guest}
    whole_node = bool(burned) and burned >= evidence.listed_addresses | on_the_bus
    return whole_node and (error.kind == "SXid" or not error.fatal)


def earlier_errors(evidence: Evidence, passed: Collection[int]) -> Iterator[Incident]:
    """A fatal error stands until a reboot, a passing burn, or `gpu-fryer clear`."""
    for error in uncleared(evidence):
        uptime_s = (evidence.run and evidence.run.uptime_s) or 0
        age_s = uptime_s - error.uptime_us // 10**6
        when = f"{time_text(age_s)} ago" if 0 <= age_s < 1 << 32 else "earlier"
        what, code = f"the kernel logged {_describe(error)}, {when}", Code.EARLIER_XID
        if error.fatal and is_cleared_by(error, passed, evidence):
            what, code = f"{what}. This burn has passed, which clears it", Code.MINOR_XID
        for gpu in (gpus := _gpus_at(error, evidence)):
            if error.kind != "init":  # the driver has started it since
                yield Incident(gpu.index, code if error.fatal else _minor(error), what, "node")
        if not gpus:
            yield from _of_the_node(error, code, what, evidence)
