"""Numba's kernels that align frames to given speakers."""

from typing import Any

import numpy as np
from numba import njit, prange

from spkid_torch.kernels.lanes import (
    SQUARE,
    WIDTH,
    Lanes,
    if_less,
    load,
    repeat,
    store,
    total,
    transpose,
)
from spkid_torch.kernels.tiles import (
    Array,
    buffers,
    components,
    fill,
    four_rows,
    kernel,
    log_sum_exp,
    product,
    scratch,
)

_NO_SHARE = 1e-10
"""Of one frame: a millionth of the least count by which a component is moved."""


@kernel()
def accumulate(
    weights: Array,
    bias: Array,
    origin: Array,
    shared: Array,
    soft: bool,
    values: Array,
    starts: Array,
    lengths: Array,
    speakers: Array,
    edges: Array,
    totals: Array,
    moments: Array,
) -> None:
    for worker in prange(len(edges) - 1):
        form, runs = (weights, bias, origin, shared, soft), (starts, lengths, speakers)
        _accumulate_share(form, values, runs, edges[worker], edges[worker + 1], totals, moments)


@njit
def _accumulate_share(
    form: Any, values: Array, runs: Any, begin: int, stop: int, totals: Array, moments: Array
) -> None:
    (weights, bias, origin, shared, soft), (starts, lengths, speakers) = form, runs
    dim, (_, size, width) = len(origin), moments.shape
    powers, tile, scores, centre = buffers(origin, size)
    lanes = np.arange(WIDTH).astype(np.float32).reshape(1, WIDTH)
    sums = scratch(size, -(-width // WIDTH) * WIDTH)
    heard = np.empty(size, np.uint64)
    for run in range(begin, stop):
        k, end, summed = speakers[run], starts[run] + lengths[run], 0.0
        for first in range(starts[run], end, WIDTH):
            count = min(WIDTH, end - first)
            common = fill(powers, tile, values, first, count, centre, shared)
            best, mass = components(weights, bias, k, tile, 0, scores), repeat(1.0)
            if soft:
                best, mass = log_sum_exp(scores, size, best)
            summed += total(if_less(load(lanes, 0, 0), count, best + common, 0.0))
            if width > 1 + dim:
                for t in range(0, count, SQUARE):
                    for i in range(0, dim, SQUARE):
                        transpose(tile, dim + i, t, powers, t, 1 + dim + i)
            if soft:
                _add_soft(
                    sums,
                    scores,
                    if_less(load(lanes, 0, 0), count, 1.0 / mass, 0.0),
                    powers,
                    count,
                    heard,
                )
            else:
                _add_hard(sums, scores, size, best, powers, count)
        totals[run] = summed
        for j in range(np.uint64(size)):
            for i in range(np.uint64(width)):
                moments[run, j, i] = sums[j, i]
            for at in range(0, sums.shape[1], WIDTH):
                store(sums, j, at, repeat(0.0))


@njit(forceinline=True)
def _add_soft(
    sums: Array, shares: Array, scale: Lanes, powers: Array, count: int, heard: Array
) -> None:
    """A tile spans a few sounds, so many components have no share of it and are passed over."""
    last = -1
    for j in range(len(heard)):
        share = load(shares, j, 0) * scale
        store(shares, j, 0, share)
        heard[last + 1] = j
        last += not total(share) < _NO_SHARE
    for first in range(0, last + 1, 4):
        p, q, r, s = four_rows(first, last)
        rows = heard[p], heard[q], heard[r], heard[s]
        for at in range(0, sums.shape[1], WIDTH):
            zeros = repeat(0.0), repeat(0.0), repeat(0.0), repeat(0.0)
            added = product(shares, rows, count, powers, 0, at, zeros)
            for n in range(min(4, last + 1 - first)):
                store(sums, rows[n], at, load(sums, rows[n], at) + added[n])


@njit(forceinline=True)
def _add_hard(
    sums: Array, scores: Array, size: int, best: Lanes, powers: Array, count: int
) -> None:
    winners = repeat(0.0)
    for j in range(size - 1, -1, -1):
        winners = if_less(load(scores, j, 0), best, winners, j)
    store(scores, 0, 0, winners)
    for t in range(count):
        j = int(scores[0, t])
        for at in range(0, sums.shape[1], WIDTH):
            store(sums, j, at, load(sums, j, at) + load(powers, t, at))


@kernel(fastmath={"reassoc", "contract"})
def nearest(weights: Array, bias: Array, terms: Array, speakers: Array, cells: Array) -> None:
    """Too few frames share a speaker to fill a tile, so the lanes run along the terms."""
    size = bias.shape[1]
    for group in prange(len(speakers)):
        k = speakers[group]
        for t in range(terms.shape[1]):
            best, winner = np.float32(-np.inf), 0
            for j in range(0, size, 4):
                p, q, r, s = four_rows(k * size + j, k * size + size - 1)
                a = b = c = d = np.float32(0)
                for i in range(np.uint64(terms.shape[2])):
                    x = terms[group, t, i]
                    a, b = a + weights[p, i] * x, b + weights[q, i] * x
                    c, d = c + weights[r, i] * x, d + weights[s, i] * x
                for place, score in enumerate((a, b, c, d)):
                    cell = min(j + place, size - 1)
                    score += bias[k, cell]
                    winner, best = cell if score > best else winner, max(score, best)
            cells[group, t] = winner
