"""A node's description as commented TOML."""

import json
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import asdict

from gpu_fryer.output.text import printable
from gpu_fryer.records.description import Description

_COMMENTS = {
    "gpu_count": "The cards that the driver lists.",
    "driver": 'A list allows any of its values, as in ["580.105.08", "580.126.09"].',
    "power_limit_w": "The limit that is in force, in watts.",
    "nvlinks": "How many are up on each GPU.",
    "pcie_generation": "At least this generation and width.",
    "gpus": "One table for each model.",
    "rails": "How many RDMA ports are active with this link layer and rate.",
}


def _pairs(table: Struct) -> Iterator[str]:
    for key, value in asdict(table).items():
        if value is None or value == []:
            continue
        tables = value if key in ("gpus", "rails") else []
        yield from [""] * bool(tables)
        yield from [f"# {_COMMENTS[key]}"] if key in _COMMENTS else []
        for each in tables:
            yield f"[[{key}]]"
            yield from _pairs(each)
        if not tables:
            whole = int(value) if isinstance(value, float) and value.is_integer() else value
            yield f"{key} = {json.dumps(whole)}"


def lines(description: Description, host: str) -> Iterator[str]:
    yield printable(f"# A description of {host}, for gpu-fryer --expect FILE.")
    yield "# A node that differs is unhealthy. Delete what you do not want to compare."
    yield ""
    yield from _pairs(description)
