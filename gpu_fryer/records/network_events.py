"""The events of `gpu-fryer network`. They are stored, so a field that is added needs a default.

Rank 0 sends them to each node, so their sizes are bounded.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from gpu_fryer.records.base import Tagged

MAX_NODES, MAX_RAILS, MAX_TEXT_CHARS = 16384, 64, 500
Name = Annotated[str, Meta(max_length=255)]
Text = Annotated[str, Meta(max_length=MAX_TEXT_CHARS)]
Amount = Annotated[float, Meta(ge=0, le=1e18)]

Ending = Literal["passed", "slow", "wrong", "failed", "bypassed", "not run", "no result"]
"""Only the first four say anything about the rail."""
RailState = Literal["passed", "faulty", "not repeated", "fails everywhere", "undecided", "untested"]


class NetworkPlace(Struct):
    node_rank: int
    node_count: int


class Rail(Struct):
    name: Name
    rdma: bool
    gbps: Amount = 0
    """Its line rate, if that is known."""


class Transfer(Struct, kw_only=True):
    """How one rank's part of an all-reduce went."""

    ending: Ending
    detail: Text = ""
    checked_bytes: Amount = 0
    bytes_per_s: Amount = 0
    """The bus bandwidth of the median step, with its check. After a stall, that of all steps."""
    carried_bytes: Amount | None = None
    """How much the rail's own counter grew."""
    gpu_direct: bool | None = None


class NetworkJoined(Tagged, tag="network_joined"):
    rails: list[Rail]
    usual_rails: int
    """How many most nodes have."""


class NodesMissing(Tagged, tag="nodes_missing"):
    """Those that never joined, or were lost."""

    count: int
    names: Text


class RailTest(Tagged, tag="rail_test", kw_only=True):
    round: int
    rail: Name
    partner: Name
    partner_rail: Name
    transfer: Transfer
    """Its ending is that of the pair."""
    usual_bytes_per_s: Amount = 0


class RailResult(Tagged, tag="rail_result"):
    rail: Name
    state: RailState


class AllReduce(Tagged, tag="all_reduce"):
    nodes: int
    ranks: int
    transfer: Transfer


NetworkEvent = NetworkJoined | NodesMissing | RailTest | RailResult | AllReduce
