"""Numba's kernel that scores frames against many speakers.

Frames go a panel of tiles at a time, so that a speaker's weights are fetched once a panel.
"""

from typing import NamedTuple

import numpy as np
from numba import njit, prange

from spkid_torch.kernels.lanes import SQUARE, WIDTH, load, repeat, store, transpose
from spkid_torch.kernels.tiles import (
    Array,
    buffers,
    components,
    fill,
    kernel,
    log_sum_exp,
    quantise,
    rough_components,
    scratch,
)

_PANEL_FLOATS = 48 << 10  # Well within a core's second cache.


class Operands(NamedTuple):
    soft: bool
    weights: Array
    """`(speakers * size, terms)`. In a rough search each number holds two int16."""
    bias: Array
    origin: Array
    shared: Array
    balance: Array
    """Of the quantised weights, as `steps` is. Both are empty unless the search is rough."""
    steps: Array
    values: Array
    offsets: Array
    speakers: Array
    """`(utterances, choices)`, or one row for all utterances."""


@kernel()
def score(given: Operands, edges: Array, firsts: Array, totals: Array) -> None:
    """Worker `w` takes the frames between two `edges`, which begin in utterance `firsts[w]`.

    It sums that one in a spare row of `totals`, since the worker before may have part of it.
    """
    soft, weights, bias, origin, shared, balance, steps, values, offsets, speakers = given
    for worker in prange(len(firsts)):
        own = Operands(
            soft, weights, bias, origin, shared, balance, steps, values, offsets, speakers
        )
        spare = len(offsets) - 1 + np.int64(worker)
        _score_share(own, edges[worker], edges[worker + 1], firsts[worker], spare, totals)


@njit
def _score_share(
    given: Operands, begin: int, end: int, opening: int, spare: int, totals: Array
) -> None:
    soft, weights, bias, origin, shared, balance, steps, values, offsets, speakers = given
    terms, choices, rough = weights.shape[1], speakers.shape[1], len(steps) > 0
    height = terms + 2  # Under a tile's terms lie its shared scores and its steps.
    most = max(1, min(_PANEL_FLOATS // (height * WIDTH), 32))
    powers, tile, scores, centre = buffers(origin, bias.shape[1])
    tiles, best = scratch(most * height, WIDTH), scratch(most * WIDTH, WIDTH)
    by_frame, rows = scratch(WIDTH + 1, WIDTH), np.empty(most * WIDTH, np.int64)
    utterance = opening
    while begin < end:
        while offsets[utterance + 1] <= begin:
            utterance += 1
        listed, stop = 0, min(begin + most * WIDTH, end)
        if len(speakers) > 1:
            listed, stop = utterance, min(stop, offsets[utterance + 1])
        for frame in range(begin, stop):
            while offsets[utterance + 1] <= frame:
                utterance += 1
            rows[frame - begin] = spare if utterance == opening else utterance

        count = (stop - begin + WIDTH - 1) // WIDTH
        for n in range(count):
            first, top = begin + n * WIDTH, n * height
            common = fill(powers, tile, values, first, min(WIDTH, stop - first), centre, shared)
            store(tiles, top + terms, 0, common)
            if rough:
                store(tiles, top + terms + 1, 0, quantise(tile, balance, tiles, top))
            else:
                for i in range(terms):
                    store(tiles, top + i, 0, load(tile, i, 0))

        for column in range(0, choices, WIDTH):
            columns = min(WIDTH, choices - column)
            for c in range(columns):
                k = speakers[listed, column + c]
                for n in range(count):
                    top = n * height
                    if rough:
                        step = load(tiles, top + terms + 1, 0) * steps[k]
                        row = rough_components(weights, bias, k, tiles, top, step, scores)
                    else:
                        row = components(weights, bias, k, tiles, top, scores)
                    if soft:
                        row, _ = log_sum_exp(scores, bias.shape[1], row)
                    store(best, n * WIDTH + c, 0, row + load(tiles, top + terms, 0))
            for at in range(0, stop - begin, WIDTH):
                frames = min(WIDTH, stop - begin - at)
                _add(totals, column, columns, rows, at, frames, best, by_frame)
        begin = stop


@njit(forceinline=True)
def _add(
    totals: Array,
    column: int,
    columns: int,
    rows: Array,
    at: int,
    frames: int,
    best: Array,
    by_frame: Array,
) -> None:
    """Add a tile's scores `best[at:]`, a row a speaker, to its frames' `rows` of `totals`."""
    for c in range(0, columns, SQUARE):
        for t in range(0, frames, SQUARE):
            transpose(best, at + c, t, by_frame, t, c)
    summed = repeat(0.0)
    for t in range(frames):
        summed, row = summed + load(by_frame, t, 0), rows[at + t]
        if t + 1 == frames or rows[at + t + 1] != row:
            store(by_frame, WIDTH, 0, summed)
            summed = repeat(0.0)
            for c in range(np.uint64(columns)):
                totals[np.uint64(row), np.uint64(column) + c] += by_frame[WIDTH, c]
