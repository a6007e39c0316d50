"""A site's description of a good node. A value that is None is not compared."""

from typing import Annotated

from msgspec import Meta, Struct

Count = Annotated[int, Meta(ge=0)]
Texts = str | Annotated[list[str], Meta(min_length=1)]
Counts = Count | Annotated[list[Count], Meta(min_length=1)]


class ExpectedGpu(Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """A list allows any of its values."""

    model: str | None = None
    count: Count | None = None
    vbios: Texts | None = None
    power_limit_w: float | Annotated[list[float], Meta(min_length=1)] | None = None
    ecc: bool | None = None
    nvlinks: Counts | None = None
    pcie_generation: Count | None = None
    pcie_width: Count | None = None


class ExpectedRails(Struct, kw_only=True, forbid_unknown_fields=True):
    """How many RDMA ports are active with this link layer and rate."""

    count: Count
    link_layer: str
    gbps: float


class Description(Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    gpu_count: Count | None = None
    driver: Texts | None = None
    gpus: list[ExpectedGpu] = []
    rails: list[ExpectedRails] = []
