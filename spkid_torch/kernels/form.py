"""What the kernels take and what they give."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

INT16_NORM = 32_000
"""The length that quantised vectors are given: each fits int16, and their product int32."""

FLOAT16_PEAK = 2.0**14
"""What the largest of some numbers is scaled to, so that float16 holds the small ones too."""

LEAST_COUNT = 1e-4
"""Frames' worth under which a component counts as empty."""

_SKETCH_VARIANCE = 0.98


class Quantised(NamedTuple):
    """A form's weights as `integers * balance * steps`, with an even number of columns."""

    integers: Tensor
    """`(speakers, size, terms)`, int16."""
    balance: Tensor
    """`(terms,)`. It moves to the frames' side, so that all terms are rounded alike."""
    steps: Tensor
    """`(speakers,)`."""


class Halves(NamedTuple):
    """A form's weights as `(high + low) * balance`, with a multiple of 16 columns."""

    weights: Tensor
    """`(speakers, size, 2, terms)`, float16: the high and the low parts."""
    balance: Tensor
    """`(terms,)`."""


@dataclass(frozen=True)
class Form:
    """The affine form by which every model scores a frame against its components.

    With `x = frame - origin`, component `j` of speaker `k` scores
    `weights[k, j] · [x, x²] + bias[k, j] + shared · x²`. The speaker scores the log-sum-exp
    over its components if `soft`, and otherwise the best of them. All tensors are float32.
    """

    origin: Tensor
    """`(dim,)`. Near the frames' mean, since the expanded square cancels badly far from it."""
    weights: Tensor
    """`(speakers, size, 2 dim)`, or `(speakers, size, dim)` where only `shared` weighs `x²`."""
    bias: Tensor
    """`(speakers, size)`."""
    shared: Tensor
    """`(dim,)`."""
    soft: bool

    @classmethod
    def quadratic(
        cls, origin: Tensor, centres: Tensor, scales: Tensor, constant: Tensor | float, soft: bool
    ) -> Self:
        """Expand `constant - Σ scales (frame - centres)²`.

        `centres` is `(speakers, size, dim)`. `scales` is the same, or `(dim,)` for half the work.
        """
        centred = centres - origin
        scaled = scales * centred
        bias = constant - torch.linalg.vecdot(scaled, centred)
        if scales.ndim == 1:
            return cls(origin, 2 * scaled, bias, -scales, soft)
        weights = torch.cat([2 * scaled, -scales], -1)
        return cls(origin, weights, bias, torch.zeros_like(origin), soft)

    @property
    def squares(self) -> bool:
        """Whether `weights` has columns for `x²`."""
        return self.weights.shape[-1] > len(self.origin)

    @cached_property
    def quantised(self) -> Quantised:
        weights = self.weights.detach()
        if weights.shape[-1] % 2:
            weights = torch.nn.functional.pad(weights, (0, 1))
        balanced = weights.abs()
        balance = balanced.mean((0, 1)).clamp_min(1e-15)
        torch.div(weights, balance, out=balanced)
        steps = torch.linalg.vector_norm(balanced, dim=-1).amax(1).clamp_min(1) / INT16_NORM
        return Quantised(balanced.div_(steps[:, None, None]).round_().short(), balance, steps)

    @cached_property
    def halves(self) -> Halves:
        weights = torch.nn.functional.pad(self.weights.detach(), (0, -self.weights.shape[-1] % 16))
        balance = weights.abs().amax((0, 1)).clamp_min_(1e-20) / FLOAT16_PEAK
        high = (weights := weights / balance).half()
        return Halves(torch.stack([high, weights.sub_(high).half()], 2), balance)

    @cached_property
    def sketch(self) -> tuple[Tensor | slice, "Form"]:
        """The dimensions that hold nearly all of the codes' variance, and the form on those alone.

        Under a plain distance the deltas hold about 1%. Where each component has weights of its
        own, every dimension counts and the form stays whole.
        """
        if self.squares:
            return slice(None), self
        # With `weights = 2 scales centres`, this is `scales centres²`.
        norms = self.weights.square() / (-4 * self.shared).clamp_min(1e-30)
        variances, dims = norms.mean((0, 1)).sort(descending=True)
        count = 1 + int((variances.cumsum(0) < _SKETCH_VARIANCE * variances.sum()).sum())
        kept, bias = dims[:count], self.bias + norms[..., dims[count:]].sum(-1)
        weights = self.weights.index_select(-1, kept)
        return kept, Form(self.origin[kept], weights, bias, self.shared[kept], self.soft)

    def expand(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Frames `(..., dim)` as the terms that `weights` multiplies, and their `shared` score."""
        x = values - self.origin
        square = x * x
        return torch.cat([x, square], -1) if self.squares else x, square @ self.shared

    def reduce(self, scores: Tensor, dim: int) -> Tensor:
        """Reduce over components."""
        return scores.logsumexp(dim) if self.soft else scores.amax(dim)

    def dense(self, values: Tensor) -> Tensor:
        """Score `(..., dim)` to `(..., speakers)` untiled, for autograd and for export."""
        terms, common = self.expand(values)
        scores = (terms @ self.weights.flatten(0, 1).T).unflatten(-1, self.bias.shape)
        return self.reduce(scores + self.bias, -1) + common.unsqueeze(-1)


class Statistics(NamedTuple):
    """Sufficient statistics in float64, of frames taken relative to the form's `origin`."""

    totals: Tensor
    """`(rows,)`: the frames' summed scores."""
    counts: Tensor
    """`(rows, size)`."""
    sums: Tensor
    """`(rows, size, dim)`."""
    squares: Tensor
    """`(rows, size, dim)`."""

    def means(self) -> Tensor:
        """Relative to the origin, and 0 for a component without frames."""
        return self.sums / self.counts.clamp_min(1e-10).unsqueeze(-1)

    def centres(self, origin: Tensor, earlier: Tensor) -> Tensor:
        """The means as frames, in float32. A component without frames keeps its `earlier` one."""
        filled = (self.counts >= LEAST_COUNT).unsqueeze(-1)
        return self.means().float().add_(origin).where(filled, earlier)

    def scatter(self, centres: Tensor) -> Tensor:
        """Summed squared deviations from `centres`, which are relative to the origin."""
        return self.squares - centres * (2 * self.sums - self.counts.unsqueeze(-1) * centres)

    def variances(self) -> Tensor:
        counts = self.counts.clamp_min(1e-10).unsqueeze(-1)
        return (self.scatter(self.means()) / counts).clamp_min(0)
