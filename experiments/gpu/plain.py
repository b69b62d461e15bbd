"""The peers: what a PyTorch user would write, batched over speakers and chunked over frames."""

import torch
from torch import Tensor

from spkid_torch import Frames, kernels


def scores(frames: Frames, form: kernels.Form, span: int) -> Tensor:
    """One matrix product a chunk, reduced over components and then over each clip."""
    parts = [form.dense(x) for x in frames.values.split(span)]
    return torch.segment_reduce(torch.cat(parts), "sum", lengths=frames.lengths)


def cdist_scores(frames: Frames, form: kernels.Form, span: int) -> Tensor:
    """The same for plain codebooks, by `torch.cdist`."""
    roots = (-form.shared).sqrt()
    codes = (form.weights / (2 * roots)).flatten(0, 1)
    parts = [
        torch.cdist((x - form.origin) * roots, codes).unflatten(1, form.bias.shape).amin(2)
        for x in frames.values.split(span)
    ]
    return -torch.segment_reduce(torch.cat(parts).square_(), "sum", lengths=frames.lengths)


def kmeans(x: Tensor, codes: Tensor, iterations: int) -> Tensor:
    """`x` is `(speakers, frames, dim)`. Gives the codes."""
    for _ in range(iterations):
        distances = torch.baddbmm(codes.square().sum(2).unsqueeze(1), x, codes.mT, alpha=-2)
        cells = torch.zeros_like(distances).scatter_(2, distances.argmin(2, keepdim=True), 1.0)
        counts = cells.sum(1).unsqueeze(2)
        codes = (cells.mT @ x / counts).where(counts > 0, codes)
    return codes


def em(
    x: Tensor, weights: Tensor, means: Tensor, variances: Tensor, floor: Tensor, iterations: int
) -> tuple[Tensor, Tensor, Tensor]:
    powers = torch.cat([x, x * x], 2)
    for _ in range(iterations):
        slopes = torch.cat([means / variances, -0.5 / variances], 2)
        bias = weights.log() - 0.5 * (means**2 / variances + variances.log()).sum(2)
        shares = torch.baddbmm(bias.unsqueeze(1), powers, slopes.mT).softmax(2)
        counts = shares.sum(1).clamp_min(1e-4)
        means, squares = (shares.mT @ powers / counts.unsqueeze(2)).chunk(2, 2)
        weights, variances = counts / x.shape[1], (squares - means**2).maximum(floor)
    return weights, means, variances
