"""Asking NVML, where an answer is a value or None, and never a made-up 0."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import pynvml as nv

from gpu_fryer.records.codes import Code

N = TypeVar("N", int, float)
Field = int | tuple[int, int]  # an id, or an id and its link

# Drivers answer 0 or all ones for sensors that a card lacks.
MAX_CELSIUS, MAX_MHZ, MAX_BYTES = 150, 10_000, 1 << 50
MAX_PCIE_GENERATION, MAX_PCIE_WIDTH = 7, 32
_MAX_WATTS = 10_000
_ALL_ONES = {2**32 - 1, 2**64 - 1}
_UNSUPPORTED = {
    nv.NVML_ERROR_NOT_SUPPORTED,
    nv.NVML_ERROR_FUNCTION_NOT_FOUND,
    nv.NVML_ERROR_NO_PERMISSION,
    nv.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
    nv.NVML_ERROR_DEPRECATED,
}
_FAILED = {nv.NVML_ERROR_TIMEOUT, nv.NVML_ERROR_GPU_IS_LOST, nv.NVML_ERROR_UNKNOWN}
# What a GPU that keeps giving one of these errors suffers from.
FAULTS = {
    nv.NVML_ERROR_GPU_IS_LOST: Code.GPU_LOST,
    nv.NVML_ERROR_UNKNOWN: Code.GPU_LOST,
    nv.NVML_ERROR_RESET_REQUIRED: Code.RESET_REQUIRED,
}
# The member of a field's value union, by its valueType.
_VALUE_MEMBERS = dict(enumerate(("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")))


def plausible(value: N | None, most: int, least: int = 1) -> N | None:
    return value if value is not None and least <= value <= most else None


def watts(milliwatts: int | None) -> float | None:
    return plausible(milliwatts / 1000, _MAX_WATTS) if milliwatts else None


def total(counts: Iterable[int | None]) -> int | None:
    known = [count for count in counts if count is not None and count not in _ALL_ONES]
    return sum(known) if known else None


def flag(value: int | None) -> bool | None:
    return bool(value) if value in (0, 1) else None


def error_text(error: Any) -> str:
    return f"NVML error {error.value}, {error}"


class NvmlQuery:
    """Puts questions to one handle. An error other than "unsupported" is kept in `errors`."""

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        self.errors: list[Any] = []

    def __call__(self, call: Callable[..., Any], *arguments: object) -> Any:
        try:
            return call(self.handle, *arguments)
        except nv.NVMLError as error:
            if error.value not in _UNSUPPORTED:
                self.errors.append(error)
        except UnicodeDecodeError:  # some drivers return bytes that are not text as a name
            pass
        return None

    def fields(self, wanted: Iterable[Field]) -> dict[Field, int]:
        ids = list(wanted)
        found = list(zip(ids, self(nv.nvmlDeviceGetFieldValues, ids) or [], strict=False))
        self.errors += [nv.NVMLError(f.nvmlReturn) for _, f in found if f.nvmlReturn in _FAILED]
        return {
            id_: int(getattr(field.value, _VALUE_MEMBERS[field.valueType]))
            for id_, field in found
            if field.nvmlReturn == nv.NVML_SUCCESS and field.valueType in _VALUE_MEMBERS
        }

    def add_errors_of(self, newer: "NvmlQuery") -> None:
        """From a call that few cards have, Unknown Error alone is no sign of a fault."""
        self.errors += [each for each in newer.errors if each.value != nv.NVML_ERROR_UNKNOWN]

    @property
    def failure(self) -> str | None:
        """The first error that means a sick driver, and not a question that does not apply."""
        return next((error_text(each) for each in self.errors if each.value in _FAILED), None)

    @property
    def fault(self) -> Code | None:
        return next((FAULTS[each.value] for each in self.errors if each.value in FAULTS), None)

    def met(self, code: int) -> bool:
        return any(error.value == code for error in self.errors)
