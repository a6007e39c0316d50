"""One training step of a transformer block with experts. It changes nothing, so it can be repeated.

No operator in it makes the host wait. torch's optimizers would import its compiler, which takes
150 MiB, so Adam is written out.
"""

import math

import torch
import torch.nn.functional as F

from gpu_fryer_kernels.devices.base import dtypes
from gpu_fryer_kernels.training.case import TrainingCase

_EXPERTS_PER_TOKEN = 2


class Step:
    def __init__(self, case: TrainingCase, place: torch.device) -> None:
        self._case, self._dtype = case, dtypes(case.precision)[0]
        generator = torch.Generator(place).manual_seed(case.seed)

        def normal(spread: float, *size: int) -> torch.Tensor:
            return torch.empty(size, device=place).normal_(0, spread, generator=generator)

        width, hidden, experts, unit = case.width, case.hidden, case.experts, case.width**-0.5
        self._weights = [
            normal(case.spread, width, width),  # the embeddings, for as many words as the width
            normal(1, 3, width),  # the norms' gains and a bias
            normal(unit, 3 * width, width),
            normal(unit, width, width),
            normal(unit, experts, width),
            normal(unit, experts, width, 2 * hidden),
            normal(hidden**-0.5, experts, hidden, width),
            normal(unit, width, width),
        ]
        self._moments = [
            (normal(0.1, *w.shape), normal(0.1, *w.shape).abs_()) for w in self._weights
        ]
        self._tokens = torch.randint(width, (2, case.tokens), generator=generator, device=place)

    def run(self) -> None:
        weights = [w.to(self._dtype).detach().requires_grad_() for w in self._weights]
        gradients = torch.autograd.grad(self._loss(weights), weights)
        for weight, gradient, (mean, square) in zip(
            self._weights, gradients, self._moments, strict=True
        ):
            gradient = gradient.float()
            size = torch.addcmul(square * 0.999, gradient, gradient, value=0.001).sqrt_().add_(1e-8)
            torch.addcdiv(weight, mean.lerp(gradient, 0.1), size, value=-1e-3)

    def _loss(self, weights: list[torch.Tensor]) -> torch.Tensor:
        embeddings, norms, to_heads, from_heads, router, up, down, to_words = weights
        case, (inputs, targets) = self._case, self._tokens
        x = F.embedding(inputs, embeddings)
        heads = F.linear(F.layer_norm(x, (case.width,), norms[0], norms[1]), to_heads)
        split = heads.view(-1, case.length, 3, case.width // case.head_width, case.head_width)
        query, key, value = split.permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + F.linear(attended.transpose(1, 2).reshape_as(x), from_heads)
        x = self._with_experts(x, F.rms_norm(x, (case.width,), norms[2]), router, up, down)
        scores = F.linear(F.gelu(F.layer_norm(x, (case.width,))), to_words)
        likelihoods = scores.float().log_softmax(-1).gather(-1, targets[:, None])
        # Between a sum, which would overflow FP16's gradients, and a mean, which would underflow.
        return -likelihoods.sum() / math.sqrt(case.tokens)

    def _with_experts(
        self, x: torch.Tensor, normed: torch.Tensor, router: torch.Tensor, *layers: torch.Tensor
    ) -> torch.Tensor:
        """The choices are sorted by expert and shared evenly, so no size depends on the data."""
        gates, choices = F.linear(normed, router).softmax(-1).topk(_EXPERTS_PER_TOKEN)
        order = choices.flatten().argsort(stable=True)
        rows = order // _EXPERTS_PER_TOKEN
        gathered = normed.index_select(0, rows).view(self._case.experts, -1, self._case.width)
        gate, value = torch.bmm(gathered, layers[0]).chunk(2, -1)
        outputs = torch.bmm(F.silu(gate) * value, layers[1]).flatten(0, 1)
        return x.index_add(0, rows, outputs * gates.flatten().gather(0, order)[:, None])
