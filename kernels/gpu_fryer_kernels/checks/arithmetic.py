"""A short burn in every precision that the GPU has, on normal and on sparse data.

A unit can be right in one precision and wrong in another. Sparse data draws less power, which
raises the clock and so tests the chip at another voltage.
"""

import time
from collections.abc import Iterator

from gpu_fryer.nvidia.cuda_errors import classify
from gpu_fryer.planning.precisions import PRECISIONS
from gpu_fryer.processes.protocol import RunCheck
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import CheckResult, Precision, Work
from gpu_fryer_kernels.context import CheckContext
from gpu_fryer_kernels.matmul import layout
from gpu_fryer_kernels.matmul.calibration import Load
from gpu_fryer_kernels.matmul.loop import MatmulLoop


def _load(context: CheckContext, precision: Precision, seed: int) -> Load | None:
    """None if the GPU, or this build of torch, lacks the precision."""
    if context.device.facts.capability < PRECISIONS[precision].least_capability:
        return None
    try:
        return context.load(layout.brief(precision), "arithmetic", seed)
    except RuntimeError as error:
        code = classify(str(error), under_load=False)
        refused = "not support" in str(error).lower().replace("_", " ")
        if code is Code.WRONG_TORCH_BUILD or (refused and code is not Code.CUDA_FAULT):
            return None
        raise


def run(context: CheckContext, order: RunCheck, result: CheckResult) -> Iterator[None]:
    deadline, share_s = time.monotonic(), order.seconds / len(PRECISIONS) / 2
    for precision in PRECISIONS:
        if not (load := _load(context, precision, order.seed)):
            result.unsupported.append(precision)
            continue
        work = Work(precision)
        for sparse in (False, True):
            deadline += share_s
            burn = MatmulLoop(context, load, order.seed, "arithmetic", work.add, sparse=sparse)
            while True:
                burn.step()
                yield
                if time.monotonic() > deadline:
                    break
            burn.finish()
        result.modes.append(precision)
        result.checked += work.checked
        result.wrong += work.wrong
