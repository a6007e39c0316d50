"""What each Xid, the driver's error number, means. The classes are those of NVIDIA's catalog."""

# A reset is needed, or the hardware has failed.
FATAL = {46, 48, 62, 64, 74, 79, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158}
# An application caused it, or it is a memory error that was contained to one application.
FROM_APPLICATIONS = {11, 13, 25, 31, 32, 69, 80, 94}
# NVLink 5's errors, which the kernel's line calls Fatal or Nonfatal.
JUDGED_BY_THE_KERNEL = set(range(144, 151))
# A user's program that crashes, or is killed, raises these on a healthy GPU.
FROM_CRASHED_JOBS = FROM_APPLICATIONS - {94} | {43, 45}
FALLEN_OFF_THE_BUS = 79
UNCORRECTABLE_MEMORY = {48, 94, 95, 140}

_MEANINGS = {
    (11, 25, 32, 80): "a corrupt command stream",
    (13,): "an exception in a running kernel",
    (31,): "an illegal memory access",
    (43,): "a channel was stopped after a fault",
    (45,): "work was cancelled after another error",
    (46,): "the GPU stopped processing",
    (48,): "an uncorrectable double-bit memory error",
    (54,): "a power cable is not connected",
    (62,): "its microcontroller halted",
    (63,): "a memory row or page was marked for repair",
    (64,): "a memory row or page could not be repaired",
    (69,): "an error in the graphics engine",
    (74, *range(144, 151), 155): "an NVLink error",
    (79,): "the GPU has fallen off the bus",
    (92,): "a high rate of corrected memory errors",
    (94,): "an uncorrectable memory error, contained to one application",
    (95,): "an uncorrectable memory error that was not contained",
    (109,): "a context switch timed out",
    (110,): "a security fault",
    (119,): "its firmware (GSP) did not answer",
    (120,): "an error in its firmware (GSP)",
    (121,): "a corrected error on the link to its CPU",
    (136,): "link training failed",
    (137,): "an illegal access over NVLink",
    (140,): "a memory error that the driver could not handle",
    (143,): "the GPU failed to initialize",
    (154,): "the driver asks for a recovery action",
    (156,): "a faulty part of the chip was retired",
    (158,): "a fatal timeout",
    (171, 172): "more detail about an uncorrectable memory error",
}
# An SXid is an NVSwitch's error. Its thousands say which part of the switch raised it.
_SWITCH_PARTS = {
    (10,): "in its host interface or its temperature",
    (11, 14, 15): "in packets that it received or routed",
    (12,): "in packets that it sent",
    (19, 20, 21, 22): "on one of its links",
    (23,): "in its crossbar",
}


def describe_switch_error(number: int) -> str:
    parts = (text for thousands, text in _SWITCH_PARTS.items() if number // 1000 in thousands)
    return f"SXid {number} (an NVSwitch error {next(parts, 'of another kind')})"


def describe(number: int) -> str:
    meanings = (text for numbers, text in _MEANINGS.items() if number in numbers)
    return f"Xid {number} ({next(meanings, 'see the Xid catalog of NVIDIA')})"
