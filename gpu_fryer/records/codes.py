"""Every finding's stable code, with its severity and the operator's next step."""

from enum import Enum
from typing import Literal, Self

Severity = Literal["warning", "inconclusive", "unhealthy"]

_REPLACE = "Take the GPU out of service. Reset it and rerun; if this recurs, replace it."
_KERNEL_LOG = "Look for Xid errors in the kernel log, then reset the GPU or reboot, and rerun."
_RESEAT = "Reseat the GPU and its riser or cables, and rerun."
_START_FABRIC_MANAGER = "Start nvidia-fabricmanager, in the driver's version, and read its log."
_LINKS = "Check Fabric Manager's log and reset all the GPUs; if this recurs, service the board."


class Code(Enum):
    severity: Severity
    action: str

    def __new__(cls, code: str, severity: Severity, action: str) -> Self:
        member = object.__new__(cls)
        member._value_, member.severity, member.action = code, severity, action
        return member

    WRONG_RESULT = "WrongResult", "unhealthy", _REPLACE
    ODD_RESULT = "OddResult", "unhealthy", _REPLACE
    WRONG_ARITHMETIC = "WrongArithmetic", "unhealthy", _REPLACE
    MEMORY_MISMATCH = "MemoryMismatch", "unhealthy", _REPLACE
    HOST_LINK_MISMATCH = "HostLinkMismatch", "unhealthy", f"{_RESEAT} Test the host's memory too."
    FABRIC_MISMATCH = "FabricMismatch", "unhealthy", _LINKS
    LOW_MEMORY_BANDWIDTH = (
        "LowMemoryBandwidth",
        "unhealthy",
        "Check the memory's clock and cooling, and reset the GPU; if it stays slow, replace it.",
    )
    SLOW_HOST_LINK = "SlowHostLink", "unhealthy", f"{_RESEAT} Check the BIOS's PCIe settings too."
    SLOW_FABRIC = "SlowFabric", "unhealthy", f"See that no nccl.conf turns NVLink off. {_LINKS}"
    PCIE_DEGRADED = "PcieDegraded", "unhealthy", _RESEAT
    PCIE_REPLAY_STORM = "PcieReplayStorm", "unhealthy", _RESEAT
    NVLINK_DOWN = "NvlinkDown", "unhealthy", _LINKS
    NVLINK_ERRORS = "NvlinkErrors", "unhealthy", _LINKS
    UNCORRECTABLE_ECC = "UncorrectableEcc", "unhealthy", _REPLACE
    ECC_STORM = "EccStorm", "unhealthy", _REPLACE
    FATAL_XID = "FatalXid", "unhealthy", _REPLACE
    REMAP_FAILED = "RemapFailed", "unhealthy", "Replace the GPU."
    REPAIR_PENDING = (
        "RepairPending",
        "unhealthy",
        "Reset the GPU so that the repair takes effect, and rerun.",
    )
    SRAM_THRESHOLD = (
        "SramThreshold",
        "unhealthy",
        "Run NVIDIA's field diagnostics, and ask the vendor for a replacement.",
    )
    FABRIC_DOWN = "FabricDown", "unhealthy", _START_FABRIC_MANAGER
    FABRIC_DEGRADED = "FabricDegraded", "unhealthy", _LINKS
    REPEATED_CRASHES = "RepeatedCrashes", "unhealthy", _KERNEL_LOG
    RESET_REQUIRED = "ResetRequired", "unhealthy", "Do as the driver asks, and rerun."
    TOO_HOT = "TooHot", "unhealthy", "Check cooling (fans, airflow, heat sink)."
    FAILED_EARLIER = (
        "FailedEarlier",
        "unhealthy",
        "Repair the GPU.",
    )
    CUDA_FAULT = "CudaFault", "unhealthy", _KERNEL_LOG
    HANG = "Hang", "unhealthy", _KERNEL_LOG
    ZERO_FLOPS = "ZeroFlops", "unhealthy", _KERNEL_LOG
    GPU_LOST = (
        "GpuLost",
        "unhealthy",
        "Power-cycle the node. If this recurs, reseat the GPU and check its power cables.",
    )
    MISSING_GPUS = (
        "MissingGpus",
        "unhealthy",
        "Compare lspci with nvidia-smi -L, then power-cycle the node or reseat the missing GPU.",
    )
    THROTTLING = (
        "Throttling",
        "unhealthy",
        "Check cooling (fans, airflow, heat sink) and power delivery (supplies, cables).",
    )
    LOW_FLOPS = (
        "LowFlops",
        "unhealthy",
        "Check the GPU's cooling and clock settings. Reset it and rerun; if it stays slow, "
        "replace it.",
    )
    SPEED_FELL = "SpeedFell", "unhealthy", "Check the GPU's cooling and power delivery, and rerun."
    LOW_CLOCK = (
        "LowClock",
        "unhealthy",
        "Undo any locked clocks, check power delivery, and power-cycle the node.",
    )
    SLOW_NODE = (
        "SlowNode",
        "unhealthy",
        "Check the node's cooling, power supplies and clock settings, and rerun.",
    )

    NO_DRIVER = (
        "NoDriver",
        "inconclusive",
        "Install or reload the NVIDIA driver. In Docker pass --gpus all; in enroot set "
        "NVIDIA_VISIBLE_DEVICES=all and NVIDIA_DRIVER_CAPABILITIES=compute,utility. "
        "To try the tool without a GPU: gpu-fryer 10 --simulate 2",
    )
    NO_GPUS = (
        "NoGpus",
        "inconclusive",
        "Check nvidia-smi -L and CUDA_VISIBLE_DEVICES. "
        "To try the tool without a GPU: gpu-fryer 10 --simulate 2",
    )
    UNKNOWN_VISIBLE_DEVICE = (
        "UnknownVisibleDevice",
        "inconclusive",
        "Correct CUDA_VISIBLE_DEVICES, or find out why that GPU is missing.",
    )
    NO_MIG_INSTANCE = "NoMigInstance", "inconclusive", "Create a MIG instance, or turn MIG off."
    FABRIC_NOT_READY = (
        "FabricNotReady",
        "inconclusive",
        f"Wait a few minutes. {_START_FABRIC_MANAGER}",
    )
    WRONG_TORCH_BUILD = (
        "WrongTorchBuild",
        "inconclusive",
        "Install a CUDA build of torch that supports this driver and GPU, or update the driver.",
    )
    CUDA_UNAVAILABLE = (
        "CudaUnavailable",
        "inconclusive",
        "Check that another CUDA program starts on this GPU, and look in the kernel log.",
    )
    SLOW_START = (
        "SlowStart",
        "inconclusive",
        "Run it again. If this recurs, install gpu-fryer on a local disk.",
    )
    PRECISION_UNSUPPORTED = (
        "PrecisionUnsupported",
        "inconclusive",
        "Drop that --use flag, or leave this GPU out with --gpus.",
    )
    GPU_BUSY = "GpuBusy", "inconclusive", "Rerun when the GPU is free, or pass --allow-busy."
    NODE_BUSY = "NodeBusy", "inconclusive", "Nothing: a later run will test it."
    BAD_COMMAND = "BadCommand", "inconclusive", "Correct the command."
    GPU_LOCKED = "GpuLocked", "inconclusive", "Wait for the other run to end."
    NOT_ENOUGH_MEMORY = (
        "NotEnoughMemory",
        "inconclusive",
        "Free memory or raise the job's limit, change --memory, or burn fewer GPUs with --gpus.",
    )
    HOST_MEMORY_LOW = (
        "HostMemoryLow",
        "inconclusive",
        "Find what took the host's memory, or raise the job's limit, and rerun.",
    )
    SENSORS_SILENT = "SensorsSilent", "inconclusive", _KERNEL_LOG
    RESTARTS_USED_UP = (
        "RestartsUsedUp",
        "inconclusive",
        "Find what keeps ending the worker, and rerun.",
    )
    WORKER_UNSTABLE = (
        "WorkerUnstable",
        "inconclusive",
        "Read the worker's last output, and rerun with the node's other GPUs.",
    )
    SLOW_UNDER_CONTENTION = "SlowUnderContention", "inconclusive", "Rerun on an idle node."
    RESULTS_DISAGREE = (
        "ResultsDisagree",
        "inconclusive",
        "One of these GPUs computes wrongly. Rerun for longer, with a third of the same model.",
    )
    FABRIC_INCOMPLETE = (
        "FabricIncomplete",
        "inconclusive",
        "Rerun. If this recurs, try nccl-tests on the node, and check Fabric Manager and /dev/shm.",
    )
    LAST_BURN_UNREADABLE = (
        "LastBurnUnreadable",
        "inconclusive",
        "Make that file readable. If it is damaged, test the GPU and then run gpu-fryer clear.",
    )
    LAST_BURN_INCOMPLETE = "LastBurnIncomplete", "inconclusive", "Remove the cause, and run a burn."
    SHORT_EVIDENCE = "ShortEvidence", "inconclusive", "Rerun on an idle node, or for longer."
    INTERRUPTED = "Interrupted", "inconclusive", "Rerun, and let the burn finish."
    CUT_OFF = (
        "CutOff",
        "inconclusive",
        "If the run is over, find what ended it (time limit, OOM killer, reboot) and rerun.",
    )
    RECORD_DAMAGED = "RecordDamaged", "inconclusive", "Use an intact copy of the record, or rerun."
    NO_RECORD = (
        "NoRecord",
        "inconclusive",
        "Read its output, and rerun with --json. Move a file that is no result out of the folder.",
    )
    NOT_READ = (
        "NotRead",
        "inconclusive",
        "If it holds a node's result, unpack it or save it as UTF-8, or rerun that node with "
        "--json. If it does not, move it out of the folder.",
    )
    NOT_ACCEPTED = "NotAccepted", "inconclusive", "Remove the cause, and accept the node again."
    NO_BURN = "NoBurn", "inconclusive", "Add the record of a burn on that node."
    FEWER_GPUS = (
        "FewerGpus",
        "inconclusive",
        "Compare lspci with nvidia-smi -L, and burn all its GPUs. If it is built with fewer, "
        "burn it with --expect-gpus.",
    )
    NEVER_STARTED = "NeverStarted", "inconclusive", "Remove the cause, and sweep with --rerun."
    JOB_UNFINISHED = "JobUnfinished", "inconclusive", "Read the job's log, and sweep with --rerun."
    INTERNAL_ERROR = "InternalError", "inconclusive", "Rerun, and report this as a gpu-fryer bug."

    BRIEF_THROTTLING = "BriefThrottling", "warning", "Watch for it in a longer burn."
    TOLERATED_THROTTLING = "ToleratedThrottling", "warning", "Check the GPU's cooling."
    POWER_LIMIT_LOWERED = (
        "PowerLimitLowered",
        "warning",
        "If that is not intended, restore the default with nvidia-smi --power-limit.",
    )
    OLD_ERRORS = "OldErrors", "warning", "Nothing, unless the numbers grow."
    COUNTED_THROTTLING = "CountedThrottling", "warning", "Nothing, unless it gets hot or slow."
    FEW_ERRORS = "FewErrors", "warning", "Watch for growth in a longer burn."
    MINOR_XID = "MinorXid", "warning", "Look it up in NVIDIA's Xid catalog."
    RUNNING_HOT = "RunningHot", "warning", "Check the GPU's cooling."
    WEAK_LINK = "WeakLink", "warning", "Compare with another node of the same kind."
    DRIFTED = (
        "Drifted",
        "warning",
        "See gpu-fryer history. Check its cooling, and what has changed on the node.",
    )
    GPU_GONE = (
        "GpuGone",
        "warning",
        "Unless it was removed or is hidden from this job, compare lspci with nvidia-smi -L.",
    )
    NO_STATE_FOLDER = "NoStateFolder", "warning", "Pass the burns' --state-dir."
    WORKER_KILLED = (
        "WorkerKilled",
        "warning",
        "This is not the GPU's fault. Find what ended the worker; after an OOM kill, give the "
        "job more memory.",
    )
    WORKER_CRASHED = "WorkerCrashed", "warning", "If this recurs on the same GPU, reset the GPU."
    SENSORS_CRASHED = "SensorsCrashed", "warning", "Look for driver errors in the kernel log."
    MEMORY_REDUCED = "MemoryReduced", "warning", "Rerun on an idle node to cover more memory."
    GPU_SHARED = "GpuShared", "warning", "Rerun on an idle GPU for a speed that can be compared."
    SUSPENDED = "Suspended", "warning", "Rerun for an unbroken load."
    SLOWER_THAN_FLEET = "SlowerThanFleet", "warning", "Compare its cooling, BIOS and settings."
    HOTTER_THAN_FLEET = "HotterThanFleet", "warning", "Check the node's fans, coolant and inlet."
    ODD_DRIVER = "OddDriver", "warning", "Install the fleet's driver, unless this is intended."
    ODD_VBIOS = "OddVbios", "warning", "Ask the vendor for the fleet's firmware."
    ODD_POWER_LIMIT = "OddPowerLimit", "warning", "Set the fleet's limit, unless this is intended."
