"""The GPU's part of each check that has a `mode` in its spec: a module of the same name.

Its function `run` is a generator that fills in the result. It yields about once a second or more
often, so that the worker can answer its supervisor. It returns once it has done its whole test at
least once and its time is up. It may use the whole arena. For `--inject GPU:CHECK`, it passes its
data to `context.injector.corrupt` before it compares it.
"""

from collections.abc import Callable, Iterator
from importlib import import_module

from gpu_fryer.checks import SPECS
from gpu_fryer.processes.protocol import RunCheck
from gpu_fryer.records.events import Check, CheckResult
from gpu_fryer_kernels.context import CheckContext

CHECKS: dict[Check, Callable[[CheckContext, RunCheck, CheckResult], Iterator[None]]] = {
    name: import_module(f"{__name__}.{name.replace('-', '_')}").run
    for name, spec in SPECS.items()
    if spec.mode
}
