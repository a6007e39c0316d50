"""The burn, switched on and off. A weak supply fails on the steps, and not on steady load.

Every worker goes by the same clock, so all GPUs step up at the same moment.
"""

import math
import time
from collections.abc import Iterator

from gpu_fryer.processes.protocol import RunCheck
from gpu_fryer.records.events import CheckResult, Work
from gpu_fryer_kernels.context import CheckContext
from gpu_fryer_kernels.matmul.loop import MatmulLoop

PERIOD_S = 0.5
# The queue runs on for about 0.1 s after this, which makes half the period.
_LAUNCH_S = 0.15
_MIN_PULSES = 2


def run(context: CheckContext, order: RunCheck, result: CheckResult) -> Iterator[None]:
    load = context.burn_loads[0]
    work = Work(load.facts.precision)
    burn = MatmulLoop(context, load, order.seed, "pulse", work.add)
    for _ in range(max(int(order.seconds / PERIOD_S), _MIN_PULSES)):
        edge = math.ceil(time.monotonic() / PERIOD_S) * PERIOD_S
        time.sleep(max(edge - time.monotonic(), 0))
        burn.step()
        while time.monotonic() < edge + _LAUNCH_S:
            burn.step()
        yield
    burn.finish()
    result.checked, result.wrong = work.checked, work.wrong
