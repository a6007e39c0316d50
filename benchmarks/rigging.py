"""The real kernels in this process: on a GPU, or on a simulated one that never waits."""

from collections.abc import Callable

import torch

from gpu_fryer.processes.protocol import Message, Open, Prepare
from gpu_fryer.records.events import Gpu
from gpu_fryer.sensors.simulated import SimulatedCard, model_of
from gpu_fryer_kernels.context import CheckContext
from gpu_fryer_kernels.devices.cuda import CudaDevice
from gpu_fryer_kernels.devices.simulated import SimulatedDevice
from gpu_fryer_kernels.reporter import Reporter


class _Unpaced(SimulatedDevice):
    """Its clock runs ahead of the host's, by the modelled time of its work."""

    def _queue(self, seconds: float) -> None:
        self._busy_until += seconds

    def sleep_until(self, moment: float) -> None:
        pass


def context_on(
    uuid: str | None, send: Callable[[Message], None], budget_bytes: int = 0
) -> CheckContext:
    torch.set_num_threads(1)
    if uuid:
        device = CudaDevice(Open(Gpu(index=0, uuid=uuid.removeprefix("GPU-")), None, []))
    else:
        card = SimulatedCard(0).card
        device = _Unpaced(model_of(card.gpu, card.capability))
    budget_bytes = budget_bytes or int(device.facts.free_bytes * 0.9)
    return CheckContext(device, Prepare(budget_bytes, [], seed=0), Reporter(send, 0))
