"""The kernels in tiled torch, for any device."""

import torch
from torch import Tensor

from spkid_torch.kernels import torch_campplus
from spkid_torch.kernels.form import Form

# Frames a tile, and scores a tile: a CPU's fit its cache, and a GPU's keep it busy.
_TILES = {"cpu": (512, 1 << 18), "cuda": (1 << 14, 1 << 27)}

campplus = torch_campplus.campplus


def score(values: Tensor, offsets: Tensor, form: Form, rough: bool) -> Tensor:
    speakers, size = form.bias.shape
    span, budget = _TILES[values.device.type]
    block = max(1, budget // (size * max(1, min(span, len(values)))))
    totals = values.new_zeros(len(offsets) - 1, speakers, dtype=torch.float64)
    for first in range(0, len(values), span):
        terms, common = form.expand(values[first : first + span])
        positions = torch.arange(first, first + len(terms), device=values.device)
        utterances = torch.searchsorted(offsets, positions, right=True) - 1
        # Frames lie on the last axis, so reducing over components is element by element.
        reduced = [
            form.reduce(
                torch.addmm(bias.reshape(-1, 1), weights.flatten(0, 1), terms.T).unflatten(
                    0, bias.shape
                ),
                1,
            )
            for weights, bias in zip(form.weights.split(block), form.bias.split(block), strict=True)
        ]
        totals.index_add_(0, utterances, (torch.cat(reduced) + common).T.double())
    return totals


def accumulate(
    values: Tensor,
    starts: Tensor,
    lengths: Tensor,
    speakers: Tensor,
    longest: int,
    form: Form,
    order: int,
) -> tuple[Tensor, Tensor]:
    size, dim = form.bias.shape[1], values.shape[1]
    block = max(1, _TILES[values.device.type][1] // (longest * (size + 2 * dim)))
    positions = torch.arange(longest, device=values.device)
    totals = values.new_empty(len(starts))
    moments = values.new_empty(len(starts), size if order else 0, 1 + order * dim)
    for first in range(0, len(starts), block):
        runs = slice(first, first + block)
        present = positions < lengths[runs, None]
        padded = values[starts[runs, None] + positions * present]
        terms, common = form.expand(padded)
        weights, bias = form.weights[speakers[runs]], form.bias[speakers[runs]]
        scores = torch.baddbmm(bias.unsqueeze(2), weights, terms.mT)
        totals[runs] = ((form.reduce(scores, 1) + common) * present).sum(1)
        if order:
            x = terms[..., :dim]
            powers = torch.cat([torch.ones_like(x[..., :1]), x, x * x][: order + 1], -1)
            moments[runs] = (_shares(scores, form.soft) * present.unsqueeze(1)) @ powers
    return totals, moments


def nearest(terms: Tensor, form: Form, speakers: Tensor) -> Tensor:
    weights, bias = form.weights.index_select(0, speakers), form.bias.index_select(0, speakers)
    return torch.baddbmm(bias.unsqueeze(1), terms, weights.mT).max(-1).indices


def _shares(scores: Tensor, soft: bool) -> Tensor:
    """Each component's share of each frame, both `(runs, size, frames)`."""
    if soft:
        # The floor keeps denormal numbers, which are slow, out of the product that follows.
        return (scores - scores.amax(1, keepdim=True)).clamp_min(-60).softmax(1)
    return torch.zeros_like(scores).scatter_(1, scores.max(1, keepdim=True).indices, 1.0)
