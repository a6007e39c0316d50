"""Start-up: taking the memory, and finding out how each precision behaves on this GPU."""

from dataclasses import dataclass
from itertools import pairwise

import torch

from gpu_fryer.nvidia.cuda_errors import classify
from gpu_fryer.planning.budget import MIN_DEVICE_BYTES
from gpu_fryer.records.codes import Code
from gpu_fryer.records.events import LoadFacts
from gpu_fryer_kernels.devices.base import Device
from gpu_fryer_kernels.matmul import layout as layouts
from gpu_fryer_kernels.matmul.first_product import FirstProduct, rounding_limit
from gpu_fryer_kernels.matmul.matrices import Matrices, row_sums
from gpu_fryer_kernels.mismatch import Mismatch

# A prime above the tile height: successive matmuls move every row to another tile.
SHIFT_STEP = 131
# Even a slow GPU must finish several matmuls in each second that is reported.
_MAX_PRODUCT_S = 0.2
_BACK_OFF = 0.8


@dataclass
class Load:
    matrices: Matrices
    product_s: float
    shifted: bool = True
    products: int = 0
    """How many have been queued. This picks the next slot and shift."""

    @property
    def facts(self) -> LoadFacts:
        return LoadFacts(self.matrices.layout.precision, self.matrices.layout.shape, self.shifted)


def allocate(device: Device, budget_bytes: int) -> tuple[torch.Tensor, int]:
    """The arena, and the budget that it comes to: a smaller one if the memory is not there."""
    while True:
        arena_bytes = budget_bytes - layouts.WORKSPACE_BYTES
        try:
            words = torch.empty(
                arena_bytes // device.scale**2 // 8, dtype=torch.int64, device=device.place
            )
            return words.view(torch.uint8), budget_bytes
        except RuntimeError as error:
            no_room = classify(str(error), under_load=False) is Code.NOT_ENOUGH_MEMORY
            if not no_room or budget_bytes <= MIN_DEVICE_BYTES:
                raise
            budget_bytes = max(int(budget_bytes * _BACK_OFF), MIN_DEVICE_BYTES)


def calibrate(
    device: Device, arena: torch.Tensor, layout: layouts.Layout, seed: int
) -> tuple[Load, Mismatch | None]:
    """Size the matmuls to the GPU's speed, and see whether a shifted row keeps its bits."""
    while True:
        matrices = Matrices(device, arena, layout)
        reference = FirstProduct(matrices, seed)
        load = Load(matrices, _time_product(matrices))
        if load.product_s <= _MAX_PRODUCT_S or layout.shape.k <= layouts.MIN_K:
            break
        layout = layout.shallower()

    out = matrices.slots[0]
    for shift in (0, 1, SHIFT_STEP % matrices.rows, matrices.rows // 2 + 1):
        matrices.multiply(shift, out)
        if mismatch := reference.check(out, shift, row_sums(out).cpu().numpy()):
            if shift and _only_rounding_differs(matrices, shift):
                load.shifted = False
                break
            return load, mismatch
    return load, None


def _time_product(matrices: Matrices) -> float:
    """The least of a few, as a stall of the host lengthens any one of them."""
    events = [matrices.device.record_event()]
    for slot in matrices.slots[:3]:
        matrices.multiply(0, slot)
        events.append(matrices.device.record_event())
    events[-1].wait()
    return min(end.seconds_since(start) for start, end in pairwise(events))


def _only_rounding_differs(matrices: Matrices, shift: int) -> bool:
    """cuBLAS may sum a row in another order when it moves. That is repeatable, and slight."""
    shifted, again = matrices.slots[:2]
    matrices.multiply(shift, again)
    if not torch.equal(row_sums(shifted), row_sums(again)):
        return False
    again[:-shift].sub_(matrices.first[shift:])
    again[-shift:].sub_(matrices.first[:shift])
    return bool(again.abs_().max() <= rounding_limit(matrices.layout, matrices.b.shape[1]))
