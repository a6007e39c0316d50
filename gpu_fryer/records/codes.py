"""Every finding's stable code, with its severity and the operator's next step."""

from enum import Enum
from typing import Literal, Self

Severity = Literal["warning", "inconclusive", "unhealthy"]

_REPLACE = "Take the GPU out of service and reset it. If this happens again, replace it."
_KERNEL_LOG = "Look for Xid errors in the kernel log. Then reset the GPU, or reboot."
_RESEAT = "Reseat the GPU and its riser or cables."
_CABLE = "Check the cable, its transceivers and the switch port."
_PEER_LINK = "Reset the GPUs. If it persists, service their NVLink board, bridge or PCIe switch."
_NVLINKS = "Read Fabric Manager's log, and reset all the GPUs. If it persists, service the board."


class Code(Enum):
    severity: Severity
    action: str

    def __new__(cls, code: str, severity: Severity, action: str) -> Self:
        member = object.__new__(cls)
        member._value_, member.severity, member.action = code, severity, action
        return member

    @property
    def is_of_earlier_runs(self) -> bool:
        """Whether it says nothing of how this run went."""
        return self in (Code.FAILED_EARLIER, Code.EARLIER_XID)

    WRONG_RESULT = "WrongResult", "unhealthy", _REPLACE
    ODD_RESULT = "OddResult", "unhealthy", _REPLACE
    WRONG_ARITHMETIC = "WrongArithmetic", "unhealthy", _REPLACE
    TRAINING_MISMATCH = "TrainingMismatch", "unhealthy", _REPLACE
    SM_MISMATCH = "SmMismatch", "unhealthy", _REPLACE
    MEMORY_MISMATCH = "MemoryMismatch", "unhealthy", _REPLACE
    HOST_LINK_MISMATCH = (
        "HostLinkMismatch",
        "unhealthy",
        "Reseat the GPU and its riser or cables, and test the host's memory.",
    )
    FABRIC_MISMATCH = "FabricMismatch", "unhealthy", _NVLINKS
    PEER_LINK_MISMATCH = "PeerLinkMismatch", "unhealthy", _PEER_LINK
    PEER_LINK_FAILED = "PeerLinkFailed", "unhealthy", _PEER_LINK
    SLOW_PEER_LINK = "SlowPeerLink", "unhealthy", _PEER_LINK
    LOW_MEMORY_BANDWIDTH = (
        "LowMemoryBandwidth",
        "unhealthy",
        "Check the memory's clock and cooling, and reset the GPU. If it stays slow, replace it.",
    )
    SLOW_HOST_LINK = (
        "SlowHostLink",
        "unhealthy",
        "Reseat the GPU and its riser or cables, and check the BIOS's PCIe settings.",
    )
    SLOW_FABRIC = (
        "SlowFabric",
        "unhealthy",
        "Check that no nccl.conf turns NVLink off. Then read Fabric Manager's log.",
    )
    PCIE_DEGRADED = "PcieDegraded", "unhealthy", _RESEAT
    PCIE_REPLAY_STORM = "PcieReplayStorm", "unhealthy", _RESEAT
    NVLINK_DOWN = "NvlinkDown", "unhealthy", _NVLINKS
    NVLINK_ERRORS = "NvlinkErrors", "unhealthy", _NVLINKS
    UNCORRECTABLE_ECC = "UncorrectableEcc", "unhealthy", _REPLACE
    ECC_STORM = "EccStorm", "unhealthy", _REPLACE
    FATAL_XID = "FatalXid", "unhealthy", _REPLACE
    REMAP_FAILED = "RemapFailed", "unhealthy", "Replace the GPU."
    REPAIR_PENDING = "RepairPending", "unhealthy", "Reset the GPU so that the repair takes effect."
    SRAM_THRESHOLD = (
        "SramThreshold",
        "unhealthy",
        "Run NVIDIA's field diagnostics, and ask the vendor for a replacement.",
    )
    FABRIC_DOWN = (
        "FabricDown",
        "unhealthy",
        "Start nvidia-fabricmanager in the driver's version, and read its log.",
    )
    FABRIC_DEGRADED = "FabricDegraded", "unhealthy", _NVLINKS
    REPEATED_CRASHES = "RepeatedCrashes", "unhealthy", _KERNEL_LOG
    RESET_REQUIRED = (
        "ResetRequired",
        "unhealthy",
        "Do what the driver asks: usually, reset the GPU or reboot.",
    )
    TOO_HOT = "TooHot", "unhealthy", "Check the cooling: fans, airflow and heat sink."
    FAILED_EARLIER = "FailedEarlier", "unhealthy", "Repair what the earlier run found."
    CUDA_FAULT = "CudaFault", "unhealthy", _KERNEL_LOG
    HANG = "Hang", "unhealthy", _KERNEL_LOG
    ZERO_FLOPS = "ZeroFlops", "unhealthy", _KERNEL_LOG
    GPU_LOST = (
        "GpuLost",
        "unhealthy",
        "Power-cycle the node. If this happens again, reseat the GPU and its power cables.",
    )
    MISSING_GPUS = (
        "MissingGpus",
        "unhealthy",
        "Compare lspci with nvidia-smi -L. Power-cycle the node, or reseat the missing GPU.",
    )
    THROTTLING = (
        "Throttling",
        "unhealthy",
        "Check the cooling (fans, airflow, heat sink) and the power supplies and cables.",
    )
    LOW_FLOPS = (
        "LowFlops",
        "unhealthy",
        "Check its cooling and clock settings, and reset it. If it stays slow, replace it.",
    )
    SPEED_FELL = "SpeedFell", "unhealthy", "Check the GPU's cooling and power supply."
    LOW_CLOCK = (
        "LowClock",
        "unhealthy",
        "Unlock its clocks if they are locked, check its power, and power-cycle the node.",
    )
    EARLIER_XID = "EarlierXid", "unhealthy", "Reboot the node, or reset the GPU."
    FATAL_SXID = "FatalSxid", "unhealthy", _NVLINKS
    GPU_WITHOUT_DRIVER = (
        "GpuWithoutDriver",
        "unhealthy",
        "Look for NVRM lines in the kernel log. Power-cycle the node, or reseat that GPU.",
    )
    GPU_LEFT_THE_BUS = (
        "GpuLeftTheBus",
        "unhealthy",
        "Power-cycle the node. If the GPU is not back, reseat or replace it.",
    )
    PCIE_ERRORS = "PcieErrors", "unhealthy", "Reseat the card and its riser or cables."
    NIC_LINK_DEGRADED = "NicLinkDegraded", "unhealthy", "Reseat the card and its riser or cables."
    RAIL_DOWN = "RailDown", "unhealthy", _CABLE
    RAIL_NOT_ACTIVE = (
        "RailNotActive",
        "unhealthy",
        "Check that the subnet manager runs, and that it reaches this port.",
    )
    RAIL_SLOW = "RailSlow", "unhealthy", _CABLE
    RAIL_DROPPED = "RailDropped", "unhealthy", _CABLE
    RAIL_ERRORS = "RailErrors", "unhealthy", _CABLE
    NETWORK_MISMATCH = "NetworkMismatch", "unhealthy", "Replace the rail's card, and test the host."
    NETWORK_FAILED = "NetworkFailed", "unhealthy", _CABLE
    SLOW_NETWORK = "SlowNetwork", "unhealthy", _CABLE
    HOST_MEMORY_ERRORS = (
        "HostMemoryErrors",
        "unhealthy",
        "Find the DIMM with ras-mc-ctl or in the BMC's log, and replace it.",
    )
    UNEXPECTED = "Unexpected", "unhealthy", "Correct the node, or the file that --expect names."
    SLOW_NODE = (
        "SlowNode",
        "unhealthy",
        "Check the node's cooling, power supplies and clock settings.",
    )

    NO_DRIVER = (
        "NoDriver",
        "inconclusive",
        "Install or reload the NVIDIA driver. In Docker, pass --gpus all. In enroot, set "
        "NVIDIA_VISIBLE_DEVICES=all and NVIDIA_DRIVER_CAPABILITIES=compute,utility. To try the "
        "tool without a GPU: gpu-fryer 10 --simulate 2",
    )
    NO_GPUS = (
        "NoGpus",
        "inconclusive",
        "Check nvidia-smi -L and CUDA_VISIBLE_DEVICES. To try the tool without a GPU: gpu-fryer "
        "10 --simulate 2",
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
        "Wait a few minutes, and check that nvidia-fabricmanager is running.",
    )
    WRONG_TORCH_BUILD = (
        "WrongTorchBuild",
        "inconclusive",
        "Install a CUDA build of torch that supports this driver and GPU, or update the driver.",
    )
    CUDA_UNAVAILABLE = (
        "CudaUnavailable",
        "inconclusive",
        "Check whether another CUDA program starts, and read the kernel log.",
    )
    SLOW_START = (
        "SlowStart",
        "inconclusive",
        "Run again. If it is still slow, install gpu-fryer on a local disk.",
    )
    PRECISION_UNSUPPORTED = (
        "PrecisionUnsupported",
        "inconclusive",
        "Remove that --use option, or leave this GPU out with --gpus.",
    )
    GPU_BUSY = "GpuBusy", "inconclusive", "Run again when the GPU is free, or pass --allow-busy."
    NODE_BUSY = "NodeBusy", "inconclusive", "Nothing. A later run will test it."
    BAD_COMMAND = "BadCommand", "inconclusive", "Correct the command."
    GPU_LOCKED = "GpuLocked", "inconclusive", "Wait for the other run to end."
    NOT_ENOUGH_MEMORY = (
        "NotEnoughMemory",
        "inconclusive",
        "Free some memory, raise the job's limit, change --memory, or use fewer --gpus.",
    )
    HOST_MEMORY_LOW = (
        "HostMemoryLow",
        "inconclusive",
        "Find what used the host's memory, or raise the job's limit.",
    )
    SENSORS_SILENT = "SensorsSilent", "inconclusive", _KERNEL_LOG
    RESTARTS_USED_UP = "RestartsUsedUp", "inconclusive", "Find what keeps ending the worker."
    WORKER_UNSTABLE = (
        "WorkerUnstable",
        "inconclusive",
        "Read the worker's last output, and run again with all the node's GPUs.",
    )
    SLOW_UNDER_CONTENTION = "SlowUnderContention", "inconclusive", "Run again on an idle node."
    RESULTS_DISAGREE = (
        "ResultsDisagree",
        "inconclusive",
        "One of these GPUs is faulty. Run again for longer, with at least three GPUs of this "
        "model.",
    )
    FABRIC_INCOMPLETE = (
        "FabricIncomplete",
        "inconclusive",
        "Run again. If this happens again, check Fabric Manager and /dev/shm, and try nccl-tests.",
    )
    SUSPECT_PAIR = "SuspectPair", "inconclusive", "See the node's finding about this pair."
    PEER_LINK_INCOMPLETE = "PeerLinkIncomplete", "inconclusive", _KERNEL_LOG
    LAST_BURN_UNREADABLE = (
        "LastBurnUnreadable",
        "inconclusive",
        "Make that file readable. If it is damaged, test the GPU and run gpu-fryer clear.",
    )
    LAST_BURN_INCOMPLETE = "LastBurnIncomplete", "inconclusive", "Remove the cause, and run a burn."
    SHORT_EVIDENCE = "ShortEvidence", "inconclusive", "Run again on an idle node, or for longer."
    INTERRUPTED = "Interrupted", "inconclusive", "Run again, and let the burn finish."
    CUT_OFF = (
        "CutOff",
        "inconclusive",
        "If the run is over, find what ended it: a time limit, the OOM killer or a reboot.",
    )
    RECORD_DAMAGED = (
        "RecordDamaged",
        "inconclusive",
        "Use an intact copy of the record, or run again.",
    )
    NO_RECORD = (
        "NoRecord",
        "inconclusive",
        "Read its output, and run again with --json. If the file is no result, move it.",
    )
    NOT_READ = (
        "NotRead",
        "inconclusive",
        "Unpack it, make it readable, or save it as UTF-8. If it is no result, move it.",
    )
    NOT_ACCEPTED = "NotAccepted", "inconclusive", "Remove the cause, and accept the node again."
    NO_BURN = "NoBurn", "inconclusive", "Add the record of a burn on that node."
    FEWER_GPUS = (
        "FewerGpus",
        "inconclusive",
        "Check nvidia-smi -L, and burn all its GPUs. If it is built with fewer, pass "
        "--expect-gpus.",
    )
    NEVER_STARTED = "NeverStarted", "inconclusive", "Remove the cause, and sweep with --rerun."
    JOB_UNFINISHED = "JobUnfinished", "inconclusive", "Read the job's log, and sweep with --rerun."
    RAIL_NOT_READY = "RailNotReady", "inconclusive", "Wait a few minutes, and run again."
    NETWORK_UNDECIDED = (
        "NetworkUndecided",
        "inconclusive",
        "Run again with more nodes. If it fails on all of them, check the switch and NCCL's "
        "settings.",
    )
    NETWORK_INCOMPLETE = "NetworkIncomplete", "inconclusive", "Remove the cause, and run again."
    RAIL_BYPASSED = (
        "RailBypassed",
        "inconclusive",
        "Check the routes, the order of --rails, and NCCL's settings. RDMA needs libibverbs and "
        "/dev/infiniband.",
    )
    HOST_UNREADABLE = (
        "HostUnreadable",
        "inconclusive",
        "Look for that device's errors in the kernel log, and reboot if it stays stuck.",
    )
    NOT_COMPARED = (
        "NotCompared",
        "inconclusive",
        "Make that readable, or remove it from the file that --expect names.",
    )
    INTERNAL_ERROR = (
        "InternalError",
        "inconclusive",
        "Run again, and report this as a gpu-fryer bug.",
    )

    BRIEF_THROTTLING = "BriefThrottling", "warning", "Watch for it in a longer burn."
    TOLERATED_THROTTLING = "ToleratedThrottling", "warning", "Check the GPU's cooling."
    COUNTED_THROTTLING = "CountedThrottling", "warning", "Nothing, unless the GPU gets hot or slow."
    POWER_LIMIT_LOWERED = (
        "PowerLimitLowered",
        "warning",
        "If that is not intended, restore the default with nvidia-smi -pl.",
    )
    OLD_ERRORS = "OldErrors", "warning", "Nothing, unless the numbers grow."
    NEW_ERRORS = (
        "NewErrors",
        "warning",
        "Run a long burn. If the numbers keep growing, replace the GPU.",
    )
    APPLICATION_XID = (
        "ApplicationXid",
        "warning",
        "Nothing, unless many different jobs crash on this GPU.",
    )
    NOT_REPEATABLE = (
        "NotRepeatable",
        "warning",
        "Report this as a gpu-fryer bug, with the versions of torch and the driver.",
    )
    CHECK_NOT_RUN = "CheckNotRun", "warning", "Remove the cause, if you want this check."
    OTHER_DIGESTS = "OtherDigests", "warning", "Compare the software and settings of these nodes."
    NO_GPU_DIRECT = "NoGpuDirect", "warning", "Load nvidia-peermem, or use a driver with DMA-BUF."
    RAIL_UNPROVEN = "RailUnproven", "warning", "Give the run the host's network, or its /sys."
    NODES_MISSING = "NodesMissing", "warning", "Find out why, and run again with those nodes."
    PEER_LINK_UNTESTED = (
        "PeerLinkUntested",
        "warning",
        "Check nvidia-smi topo -p2p r. To test these links through NCCL, add the fabric check.",
    )
    UNUSED_CARD = "UnusedCard", "warning", "Nothing, if it is not meant to be used."
    FEW_ERRORS = "FewErrors", "warning", "Watch for growth in a longer burn."
    MINOR_XID = "MinorXid", "warning", "Read the driver's message in the kernel log."
    RUNNING_HOT = "RunningHot", "warning", "Check the GPU's cooling."
    WEAK_LINK = "WeakLink", "warning", "Compare with another node of the same kind."
    DRIFTED = (
        "Drifted",
        "warning",
        "See gpu-fryer history. Check its cooling, and what has changed.",
    )
    GPU_GONE = (
        "GpuGone",
        "warning",
        "Unless it was removed or hidden, compare lspci with nvidia-smi -L.",
    )
    NO_STATE_FOLDER = "NoStateFolder", "warning", "Pass the --state-dir that the burns use."
    WORKER_KILLED = (
        "WorkerKilled",
        "warning",
        "Find what ended the worker. After an OOM kill, give the job more memory.",
    )
    WORKER_CRASHED = "WorkerCrashed", "warning", "If it happens again on this GPU, reset the GPU."
    SENSORS_CRASHED = "SensorsCrashed", "warning", "Look for driver errors in the kernel log."
    MEMORY_REDUCED = "MemoryReduced", "warning", "Run again on an idle node to test more memory."
    GPU_SHARED = "GpuShared", "warning", "Run again on an idle GPU to get a comparable speed."
    SUSPENDED = "Suspended", "warning", "Run again to get a continuous load."
    SLOWER_THAN_FLEET = "SlowerThanFleet", "warning", "Compare its cooling, BIOS and settings."
    HOTTER_THAN_FLEET = (
        "HotterThanFleet",
        "warning",
        "Check the node's fans, coolant and air inlet.",
    )
    ODD_DRIVER = "OddDriver", "warning", "Install the fleet's driver, unless this is intended."
    ODD_VBIOS = "OddVbios", "warning", "Ask the vendor for the fleet's firmware."
    ODD_POWER_LIMIT = "OddPowerLimit", "warning", "Set the fleet's limit, unless this is intended."
