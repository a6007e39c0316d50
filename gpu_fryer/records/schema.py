"""The record's format."""

import msgspec

from gpu_fryer.records.conclusions import Problems, Results, Verdict
from gpu_fryer.records.events import SCHEMA, Observation

FIRST_BYTES = b'{"type":"detected_gpus"'
Line = Observation | Results | Problems | Verdict


class Versioned(msgspec.Struct):
    """What every version of a stored format keeps."""

    schema: int


def schema() -> str:
    """The JSON Schema of one line."""
    head = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"A line of a gpu-fryer record, format version {SCHEMA}",
    }
    return msgspec.json.format(
        msgspec.json.encode(head | msgspec.json.schema(Line)), indent=1
    ).decode()
