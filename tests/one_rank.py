"""The fabric check on one real GPU, which the command would pass over, with a bit flipped."""

import sys

import pynvml

from gpu_fryer.processes.protocol import Open, Prepare, RunCheck
from gpu_fryer.records.events import CheckResult, Gpu
from gpu_fryer.units import GIB
from gpu_fryer_kernels.checks import fabric
from gpu_fryer_kernels.context import CheckContext
from gpu_fryer_kernels.devices.cuda import CudaDevice
from gpu_fryer_kernels.reporter import Reporter

pynvml.nvmlInit()
uuid = pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByIndex(0)).removeprefix("GPU-")
device = CudaDevice(Open(Gpu(index=0, uuid=uuid), None, []))
bench = CheckContext(device, Prepare(2 * GIB, [], 1), Reporter(lambda message: None, 0))
bench.injector.start("fabric")
result = CheckResult(0, "fabric")
list(fabric.run(bench, RunCheck("fabric", 1, 0, rendezvous=sys.argv[1]), result))
print(f"{result.checked} checked, {result.wrong} wrong")
