"""GPU memory that is shared between workers.

torch's own sharing keeps counts in /dev/shm, which a killed worker would leave behind.
"""

from ctypes import Structure, byref, c_size_t, c_ubyte, c_uint64, c_void_p

import torch

from gpu_fryer_kernels.devices.libcuda import call

_LAZY_ENABLE_PEER_ACCESS = 1


class _IpcHandle(Structure):
    _fields_ = (("reserved", c_ubyte * 64),)


def handle_of(tensor: torch.Tensor) -> str:
    """CUDA shares a whole allocation, and torch may have put the tensor anywhere in one."""
    base, size, handle = c_uint64(), c_size_t(), _IpcHandle()
    call("cuMemGetAddressRange_v2", byref(base), byref(size), c_uint64(tensor.data_ptr()))
    call("cuIpcGetMemHandle", byref(handle), base)
    return f"{bytes(handle).hex()}+{tensor.data_ptr() - base.value}"


class CudaPeerMemory:
    def __init__(self, handle: str, stream: int) -> None:
        raw, _, offset = handle.partition("+")
        self._base, self._stream = c_uint64(), c_void_p(stream)
        opened = _IpcHandle.from_buffer_copy(bytes.fromhex(raw))
        call("cuIpcOpenMemHandle_v2", byref(self._base), opened, _LAZY_ENABLE_PEER_ACCESS)
        self._start = self._base.value + int(offset)

    def write(self, offset: int, source: torch.Tensor) -> None:
        self._copy(self._start + offset, source.data_ptr(), source.nbytes)

    def read(self, offset: int, out: torch.Tensor) -> None:
        self._copy(out.data_ptr(), self._start + offset, out.nbytes)

    def _copy(self, target: int, source: int, size_bytes: int) -> None:
        sizes = c_uint64(target), c_uint64(source), c_size_t(size_bytes)
        call("cuMemcpyDtoDAsync_v2", *sizes, self._stream)

    def close(self) -> None:
        call("cuIpcCloseMemHandle", self._base)
