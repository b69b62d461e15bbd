"""What the kernels take and what they give."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor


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

    def scatter(self, centres: Tensor) -> Tensor:
        """Summed squared deviations from `centres`, which are relative to the origin."""
        return self.squares - centres * (2 * self.sums - self.counts.unsqueeze(-1) * centres)

    def variances(self) -> Tensor:
        counts = self.counts.clamp_min(1e-10).unsqueeze(-1)
        return (self.scatter(self.means()) / counts).clamp_min(0)
