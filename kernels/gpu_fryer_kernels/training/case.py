"""The sizes, precision and values of one training step. They follow from a seed and the GPU."""

from random import Random
from typing import NamedTuple

from gpu_fryer.planning.precisions import PRECISIONS
from gpu_fryer.processes.protocol import DeviceFacts
from gpu_fryer.records.events import Precision, Shape

# For each token and unit of width, over all the tensors that are alive at once. About 200 were
# counted in 16 bits, and attention may need more where it has no fused kernel.
_BYTES_PER_ELEMENT = 400
_TOKENS_PER_SM = 256


class TrainingCase(NamedTuple):
    seed: int
    precision: Precision
    tokens: int
    length: int
    """Of each sequence."""
    width: int
    head_width: int
    hidden: int
    experts: int
    spread: float
    """The standard deviation of the embeddings."""

    @property
    def shape(self) -> Shape:
        return Shape(self.tokens, self.hidden, self.width)


def _power_of_two_within(limit: int) -> int:
    return 1 << max(limit, 1).bit_length() - 1


def precisions_of(facts: DeviceFacts) -> list[Precision]:
    names: list[Precision] = ["bf16", "fp16", "fp32"]
    return [name for name in names if facts.capability >= PRECISIONS[name].least_capability]


def choose(seed: int, facts: DeviceFacts, arena_bytes: int, simulated: bool) -> TrainingCase:
    """Successive seeds take the precisions in turn."""
    chance, precisions = Random(seed), precisions_of(facts)
    precision = precisions[seed % len(precisions)]
    heads, head_width = chance.choice([(16, 128), (24, 64), (12, 128), (32, 64)])
    length = chance.choice([512, 1024, 2048])
    # Operators must be large to keep a fast GPU busy, and small for a slow one to finish.
    slowness = (8 if precision == "fp32" else 1) * (1 if "bf16" in precisions else 4)
    tokens = _power_of_two_within(facts.sm_count * _TOKENS_PER_SM // slowness)
    if simulated:
        heads, head_width, length, tokens = heads // 8, head_width // 8, length // 64, 64
    else:
        # Weights, gradients and Adam's state take about as much as 2048 tokens.
        while (tokens + 2048) * heads * head_width * _BYTES_PER_ELEMENT > arena_bytes and heads > 4:
            tokens, heads = (tokens // 2, heads) if tokens > 2048 else (tokens, heads // 2)
    width = heads * head_width
    hidden, experts = width * chance.choice([1, 2]), chance.choice([2, 4])
    spread = chance.choice([1 / 64, 1, 16])
    return TrainingCase(
        seed, precision, tokens, min(length, tokens), width, head_width, hidden, experts, spread
    )
