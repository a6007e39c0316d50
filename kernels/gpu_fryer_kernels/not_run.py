"""A check that cannot run for a reason that says nothing about the GPU."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpu_fryer.nvidia.cuda_errors import classify
from gpu_fryer.records.codes import Code


class NotRun(Exception):
    pass


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:300]


@contextmanager
def unless_a_gpu_fault() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if classify(str(error), under_load=False) is Code.CUDA_FAULT:
            raise
        raise NotRun(first_line(error)) from error
