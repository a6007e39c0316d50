"""A digest of every operator's output, forward and backward, made on the device."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

# These compute nothing.
_ONLY_ALLOCATE = ("empty", "new_empty", "_unsafe_view")
# Attention also returns its unused random state, which it does not write.
_LARGEST_RANDOM_STATE = 2


def _digest(tensor: torch.Tensor) -> torch.Tensor:
    """A wrapping sum of its bits. Any one flipped bit changes it, NaN included."""
    in_memory_order = tensor.permute(sorted(range(tensor.ndim), key=tensor.stride, reverse=True))
    raw = in_memory_order.reshape(-1).contiguous().view(torch.uint8)
    whole_words = not (len(raw) % 8 or raw.storage_offset() % 8)
    return (raw.view(torch.int64) if whole_words else raw).sum()


class OperatorDigests(TorchDispatchMode):
    def __init__(self, place: torch.device, inspect: Callable[[torch.Tensor], None]) -> None:
        """`inspect` sees each output before its digest is made."""
        super().__init__()  # type: ignore[no-untyped-call]
        self._place, self._inspect = place, inspect
        self.names: list[str] = []
        self.digests: list[torch.Tensor] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its compiler, only to keep it away from this class

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result, name = operator(*args, **(kwargs or {})), operator.overloadpacket.__name__
        if operator.is_view or name.startswith(_ONLY_ALLOCATE):
            return result
        outputs = result if isinstance(result, tuple | list) else [result]
        for output in outputs:
            if not isinstance(output, torch.Tensor) or output.device != self._place:
                continue
            if output.numel() > (0 if output.is_floating_point() else _LARGEST_RANDOM_STATE):
                self._inspect(output)
                self.names.append(name.strip("_"))
                self.digests.append(_digest(output))
        return result
