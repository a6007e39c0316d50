"""The peer-link check between two processes on one real GPU, which the command would pass over."""

import multiprocessing

import pynvml

from gpu_fryer.processes.protocol import CopyWith, EndCheck, Open, Prepare, RunCheck
from gpu_fryer.records.events import CheckResult, Gpu, PeerLink
from gpu_fryer.units import GIB
from gpu_fryer_kernels.checks import peer_link
from gpu_fryer_kernels.context import CheckContext
from gpu_fryer_kernels.devices.cuda import CudaDevice
from gpu_fryer_kernels.reporter import Reporter


def work(index, pipe):
    pynvml.nvmlInit()
    uuid = pynvml.nvmlDeviceGetUUID(pynvml.nvmlDeviceGetHandleByIndex(0)).removeprefix("GPU-")
    device, sent = CudaDevice(Open(Gpu(index=index, uuid=uuid), None, [])), []
    context = CheckContext(device, Prepare(2 * GIB, [], 1), Reporter(sent.append, index))
    if index:
        context.injector.start("peer-link")
    check = peer_link.run(context, RunCheck("peer-link", 1, 0), CheckResult(index, "peer-link"))
    next(check)
    pipe.send(sent[-1].handle)
    context.orders.append(CopyWith(1 - index, pipe.recv(), 0))
    next(check)
    pipe.send(sent[-1])
    theirs = pipe.recv()
    context.orders.append(EndCheck())
    list(check)
    return sent[-1], theirs


if __name__ == "__main__":
    here, there = multiprocessing.Pipe()
    (other := multiprocessing.get_context("spawn").Process(target=work, args=(1, there))).start()
    for link in work(0, here):
        assert isinstance(link, PeerLink)
        print(f"{link.checked} checked, {link.wrong} wrong, {link.error}")
    other.join()
