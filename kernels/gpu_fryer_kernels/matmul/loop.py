"""The matmul loop. Products fill the arena's slots in turn, and each is checked a second later.

The host stays one batch ahead of the GPU, so the GPU never waits for it and the queue stays
shallow. Only finished batches are counted.
"""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch

from gpu_fryer.records.events import Check, Work
from gpu_fryer_kernels.context import CheckContext
from gpu_fryer_kernels.devices.base import DeviceEvent, HostCopy
from gpu_fryer_kernels.matmul.calibration import SHIFT_STEP, Load
from gpu_fryer_kernels.matmul.first_product import FirstProduct
from gpu_fryer_kernels.matmul.matrices import row_sums
from gpu_fryer_kernels.mismatch import Mismatch

_BATCH_S = 0.05
# How long a product waits for its check. It bounds the time to catch a fault, and the evidence
# that a killed worker takes with it.
_DWELL_S = 1.0
_MAX_CHECKS_PER_BATCH = 64


class _Product(NamedTuple):
    slot: torch.Tensor
    shift: int


class _Batch(NamedTuple):
    end: DeviceEvent
    work: Work
    fed: bool
    verify: Callable[[], int]
    """Returns how many products were wrong."""


class MatmulLoop:
    """The matmuls of one seed in one precision. Call step() any number of times, then finish()."""

    def __init__(
        self,
        context: CheckContext,
        load: Load,
        seed: int,
        check: Check,
        worked: Callable[[Work], None],
        counted_to: DeviceEvent | None = None,
        sparse: bool = False,
    ) -> None:
        """Time is counted from `counted_to`, so that no stall between two burns goes unseen."""
        self._context, self._load, self._seed, self._check = context, load, seed, check
        self._worked, self._sparse = worked, sparse
        self._counted_to = counted_to or context.device.record_event()
        self._matrices = matrices = load.matrices
        slots = len(matrices.slots)
        self._batch_size = max(1, min(round(_BATCH_S / load.product_s), slots // 4))
        # A wrong product must still be in its slot when its check comes back. By then the rest of
        # its own batch, the held products and two more batches have been queued.
        self._held = min(int(_DWELL_S / load.product_s), slots - 3 * self._batch_size)
        self._unchecked: deque[_Product] = deque()
        self._in_flight: _Batch | None = None

        inexact_rows = context.device.copy_to_host_async(
            context.exact.run(matrices.layout.precision)
        )
        self._first = FirstProduct(matrices, seed, sparse)
        self._submit(1, 1, partial(self._verify_first, inexact_rows))

    def step(self) -> None:
        due = self._take(len(self._unchecked) - self._held)
        verify = self._queue_checks(due)
        load, matrices, injector = self._load, self._matrices, self._context.injector
        for _ in range(self._batch_size):
            load.products += 1
            slot = matrices.slots[load.products % len(matrices.slots)]
            shift = load.products * SHIFT_STEP % matrices.rows if load.shifted else 0
            matrices.multiply(shift, slot)
            if injector.wastes_a_product():
                matrices.multiply(shift, slot)
            injector.corrupt(self._check, slot)
            self._unchecked.append(_Product(slot, shift))
        self._submit(self._batch_size, len(due), verify)

    def finish(self) -> DeviceEvent:
        """Check all that is left. Returns the event up to which time has been counted."""
        while due := self._take(_MAX_CHECKS_PER_BATCH):
            self._submit(0, len(due), self._queue_checks(due))
        self._collect()
        return self._counted_to

    def _take(self, count: int) -> list[_Product]:
        return [self._unchecked.popleft() for _ in range(min(count, len(self._unchecked)))]

    def _queue_checks(self, due: list[_Product]) -> Callable[[], int]:
        if not due:
            return lambda: 0
        sums = torch.stack([row_sums(product.slot) for product in due])
        return partial(self._verify, due, self._context.device.copy_to_host_async(sums))

    def _verify(self, due: list[_Product], sums: HostCopy) -> int:
        wrong = 0
        for (slot, shift), its_sums in zip(due, sums.numpy(), strict=True):
            if mismatch := self._first.check(slot, shift, its_sums):
                self._report(self._seed, mismatch)
                wrong += 1
        return wrong

    def _verify_first(self, inexact_rows: HostCopy) -> int:
        exact, digest = self._context.exact, self._first.digest()
        self._context.reporter.digest(
            self._check, self._load.facts, self._seed, self._sparse, digest
        )
        if mismatch := self._first.check_on_host():
            self._report(self._seed, mismatch)
        elif inexact_rows.numpy().any():
            mismatch = exact.locate(int(inexact_rows.numpy().argmax()))
            self._report(exact.seed, mismatch)
        return 1 if mismatch else 0

    def _report(self, seed: int, mismatch: Mismatch) -> None:
        reporter, facts = self._context.reporter, self._load.facts
        reporter.wrong_product(self._check, facts, seed, self._sparse, mismatch)

    def _submit(self, products: int, checked: int, verify: Callable[[], int]) -> None:
        layout = self._matrices.layout
        work = Work(layout.precision, products, checked, flop=products * layout.shape.flop)
        end = self._matrices.device.record_event()
        fed = self._in_flight is not None and not self._in_flight.end.reached()
        self._collect()
        self._in_flight = _Batch(end, work, fed, verify)

    def _collect(self) -> None:
        if not self._in_flight:
            return
        (end, work, fed, verify), self._in_flight = self._in_flight, None
        end.wait()
        work.seconds, self._counted_to = end.seconds_since(self._counted_to), end
        if fed:
            work.fed_flop, work.fed_s = work.flop, work.seconds
        work.wrong = verify()
        self._worked(work)
