"""The checks that a worker breaks off the burn for, each in a module with one function.

That function fills in the result. It yields at least every second or so, so that the worker can
answer its supervisor, and returns once it has covered its ground and its time is up. It may use
the whole arena.
"""

from collections.abc import Callable, Iterator

from gpu_fryer.processes.protocol import RunCheck
from gpu_fryer.records.events import Check, CheckResult
from gpu_fryer_kernels.checks import arithmetic, fabric, host_link, memory, pulse
from gpu_fryer_kernels.context import CheckContext

CHECKS: dict[Check, Callable[[CheckContext, RunCheck, CheckResult], Iterator[None]]] = {
    "memory": memory.run,
    "arithmetic": arithmetic.run,
    "host-link": host_link.run,
    "fabric": fabric.run,
    "pulse": pulse.run,
}
