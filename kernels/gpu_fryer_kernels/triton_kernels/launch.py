"""Launching the kernels, on a GPU or in simulation. Loading them may raise RuntimeError."""

import dataclasses
import os
from ctypes import addressof, byref, c_int64, c_void_p
from typing import Protocol

import torch

from gpu_fryer_kernels.devices.libcuda import call
from gpu_fryer_kernels.not_run import unless_a_gpu_fault
from gpu_fryer_kernels.triton_kernels.catalog import VARIANTS, KernelName
from gpu_fryer_kernels.triton_kernels.cubins import Bundle

_MAX_DYNAMIC_SHARED_BYTES = 8  # a function's attribute


class Kernels(Protocol):
    def constants(self, name: KernelName) -> dict[str, int]: ...

    def launch(self, name: KernelName, programs: int, *arguments: torch.Tensor | int) -> None: ...


class CubinKernels:
    def __init__(self, bundle: Bundle, stream: int) -> None:
        self._bundle, self._stream = bundle, c_void_p(stream)
        self._functions = {name: c_void_p() for name in bundle}
        for name, cubin in bundle.items():
            call("cuModuleLoadData", byref(module := c_void_p()), cubin.code)
            call("cuModuleGetFunction", byref(self._functions[name]), module, cubin.entry.encode())
            function = self._functions[name]
            call("cuFuncSetAttribute", function, _MAX_DYNAMIC_SHARED_BYTES, cubin.shared_bytes)

    def constants(self, name: KernelName) -> dict[str, int]:
        return VARIANTS[name].constants

    def launch(self, name: KernelName, programs: int, *arguments: torch.Tensor | int) -> None:
        cubin = self._bundle[name]
        given = (each.data_ptr() if isinstance(each, torch.Tensor) else each for each in arguments)
        values = (c_int64 * cubin.parameters)(*given)
        addresses = (c_void_p * len(values))(
            *(addressof(values) + 8 * n for n in range(len(values)))
        )
        grid, block = (programs, 1, 1), (cubin.threads, 1, 1)
        rest = (cubin.shared_bytes, self._stream, addresses, None)
        with unless_a_gpu_fault():
            call("cuLaunchKernel", self._functions[name], *grid, *block, *rest)


class InterpretedKernels:
    """Its time goes by the number of operations, so it has tile sizes of its own."""

    def __init__(self, lines: int) -> None:
        os.environ["TRITON_INTERPRET"] = "1"
        try:
            from triton.runtime.interpreter import interpreter_builder as builder

            from gpu_fryer_kernels.triton_kernels import source
        except ImportError as error:
            raise RuntimeError(f"simulation needs Triton: {error}") from error
        # The kernels mean their integers to wrap, and this test for it would double their time.
        builder.options = dataclasses.replace(builder.options, sanitize_overflow=False)
        self._source, self._own = source, {"ON_GPU": False, "SIDE": 16, "STEPS": 1, "LINES": lines}

    def constants(self, name: KernelName) -> dict[str, int]:
        return {key: self._own.get(key, value) for key, value in VARIANTS[name].constants.items()}

    def launch(self, name: KernelName, programs: int, *arguments: torch.Tensor | int) -> None:
        function = getattr(self._source, VARIANTS[name].function)
        function[(programs,)](*arguments, **self.constants(name))
