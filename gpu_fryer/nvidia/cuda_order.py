"""The process that asks CUDA in which order it numbers the GPUs. It creates no context."""

import ctypes
import os
import uuid

from gpu_fryer.processes.channel import ParentChannel
from gpu_fryer.processes.protocol import CudaOrder


def _uuids() -> list[str]:
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    cuda = ctypes.CDLL("libcuda.so.1")
    count, device, raw = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
    # After an error the count stays 0.
    cuda.cuInit(0)
    cuda.cuDeviceGetCount(ctypes.byref(count))
    uuids = []
    for ordinal in range(count.value):
        cuda.cuDeviceGet(ctypes.byref(device), ordinal)
        cuda.cuDeviceGetUuid_v2(raw, device)
        uuids.append(str(uuid.UUID(bytes=raw.raw)))
    return uuids


if __name__ == "__main__":
    channel = ParentChannel()
    with channel.reporting_failure():
        channel.send(CudaOrder(_uuids()))
