"""Injected faults. They act on the real data, and the checks know nothing of them."""

import os
import random
import signal
import time

import torch

from gpu_fryer.processes.protocol import WorkerFault
from gpu_fryer.records.events import Check

_SLOW_SPEED = 0.7
_CHANCE_OF_EACH_OPERATOR = 0.03


def _flip_a_bit(tensor: torch.Tensor) -> None:
    raw = tensor.view(-1).view(torch.uint8)
    raw[random.randrange(len(raw))].bitwise_xor_(1 << random.randrange(8))


class FaultInjector:
    def __init__(self) -> None:
        self.flips: list[str] = []
        """Each waits for the check that it names. A "bitflip" takes whichever comes first."""
        self._slow = self._wrong_link = False
        self.link_repeats = 1
        """How many times each copy to a peer is made."""
        self._owed = 0.0

    def start(self, fault: WorkerFault) -> None:
        match fault:
            case "slow":
                self._slow = True
            case "slow-link":
                self.link_repeats = 2
            case "peer-link":
                self._wrong_link = True
            case "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            case "hang":
                while True:
                    time.sleep(60)
            case _:
                self.flips.append(fault)

    def corrupt(self, check: Check, tensor: torch.Tensor) -> None:
        for fault in (check, "bitflip"):
            if fault in self.flips:
                self.flips.remove(fault)
                _flip_a_bit(tensor)
                return

    def corrupt_some(self, check: Check, tensor: torch.Tensor) -> None:
        """For a step of many operators, so that the flip is not always in the first."""
        suits = self.flips and tensor.is_floating_point() and tensor.is_contiguous()
        if suits and random.random() < _CHANCE_OF_EACH_OPERATOR:
            self.corrupt(check, tensor.detach())

    def corrupt_link(self, tensor: torch.Tensor) -> None:
        """A bad link lasts, and spoils the copies with every partner."""
        if self._wrong_link:
            _flip_a_bit(tensor)

    def wastes_a_product(self) -> bool:
        self._owed += (1 / _SLOW_SPEED - 1) * self._slow
        if wasted := self._owed >= 1:
            self._owed -= 1
        return wasted
