"""The real kernels, in this process, on devices that are faulty in known ways."""

import torch

from gpu_fryer.processes.protocol import Prepare, RunCheck
from gpu_fryer.records.events import CheckResult, Digest, Gpu, Work, Wrong
from gpu_fryer.sensors.simulated import model_of
from gpu_fryer.units import GIB
from gpu_fryer_kernels.checks import CHECKS
from gpu_fryer_kernels.context import CheckContext
from gpu_fryer_kernels.devices.simulated import SimulatedDevice
from gpu_fryer_kernels.matmul.loop import MatmulLoop
from gpu_fryer_kernels.reporter import Reporter

torch.set_num_threads(1)


class Faulty(SimulatedDevice):
    """Sums each row in the same order wherever it lies, which a CPU library need not."""

    def __init__(self, fault=None, only_in=None, tflops=682, capability=(9, 0)):
        model = model_of(Gpu(index=0, name="NVIDIA H200", memory_bytes=80 * GIB), capability)
        model.bf16_flops = tflops * 1e12
        super().__init__(model)
        self.fault, self.only_in = fault, only_in

    def multiply(self, precision, a, b, out):
        super().multiply(precision, a, b, out)
        out.copy_(a.double() @ b.double().t())
        if self.fault and self.only_in in (None, precision):
            self.fault(out)


class Rig:
    def __init__(self, device, precision="bf16", budget_bytes=8 * GIB, seed=1):
        self.seed, self.total, self.sent = seed, Work(precision), []
        reporter = Reporter(self.sent.append, 0)
        self.context = CheckContext(device, Prepare(budget_bytes, [precision], seed), reporter)
        (self.load,) = self.context.burn_loads
        self.at_start = next(iter(self.mismatches), None)
        self.sent.clear()

    @property
    def mismatches(self):
        return [each for each in self.sent if isinstance(each, Wrong)]

    @property
    def digests(self):
        return [each for each in self.sent if isinstance(each, Digest)]

    def start(self):
        return MatmulLoop(self.context, self.load, self.seed, "burn", self.total.add)

    def run(self, steps=3):
        burn = self.start()
        for _ in range(steps):
            burn.step()
        burn.finish()
        return self

    def run_check(self, check, after_step=lambda number: None):
        """The least that the check will do."""
        result = CheckResult(0, check)
        for number, _ in enumerate(
            CHECKS[check](self.context, RunCheck(check, self.seed, 0), result)
        ):
            after_step(number)
        return result
