"""What a healthy GPU of each known model reaches, from references.toml."""

from functools import cache
from pathlib import Path

import msgspec

from gpu_fryer.records.events import Gpu


class ReferenceSpeed(msgspec.Struct, forbid_unknown_fields=True):
    value: float
    source: str
    floor: float = 0.7

    @property
    def least(self) -> float:
        return self.value * self.floor


class ModelReference(msgspec.Struct, forbid_unknown_fields=True):
    pci_device_id: str = ""
    nvlinks: int = 0
    speeds: dict[str, ReferenceSpeed] = {}


@cache
def _table() -> dict[str, ModelReference]:
    data = Path(__file__).with_suffix(".toml").read_bytes()
    return msgspec.toml.decode(data, type=dict[str, ModelReference])


def reference_for(gpu: Gpu) -> ModelReference:
    """Empty for an unlisted model, and for a MIG slice or a vGPU, which is only part of a card."""
    if gpu.mig_parent or gpu.virtualization == "vgpu":
        return ModelReference()
    by_id = (each for each in _table().values() if each.pci_device_id == gpu.pci_device_id)
    return _table().get(gpu.name or "") or next(by_id, ModelReference())
