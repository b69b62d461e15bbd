"""The kernels fused for the CPU. A tile is `WIDTH` frames, one a lane, and stays in the cache."""

import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from spkid_torch.kernels.form import Form
from spkid_torch.kernels.lanes import (
    WIDTH,
    Lanes,
    exp,
    if_less,
    load,
    log,
    maximum,
    multiply_add,
    repeat,
    store,
    total,
)

Array = np.ndarray
_launching = threading.Lock()  # Numba's fallback thread pool takes one caller at a time.


def score(values: Tensor, offsets: Tensor, form: Form) -> Tensor:
    tiles = -(-len(values) // WIDTH)
    workers = max(1, min(_threads(), tiles))
    edges = (torch.arange(workers + 1) * tiles // workers * WIDTH).clamp_max(len(values))
    # Two workers may meet inside an utterance, so each sums its first one in a spare row.
    firsts = torch.searchsorted(offsets, edges[:-1], right=True) - 1
    count = len(offsets) - 1
    totals = torch.zeros(count + workers, len(form.bias), dtype=torch.float64)
    if tiles:
        _launch(_score, form, values, offsets, edges, firsts, totals)
        totals[:count].index_add_(0, firsts, totals[count:].clone())
    return totals[:count]


def accumulate(
    values: Tensor,
    starts: Tensor,
    lengths: Tensor,
    speakers: Tensor,
    longest: int,
    form: Form,
    order: int,
) -> tuple[Tensor, Tensor]:
    workers, ends = _threads(), lengths.cumsum(0)
    edges = torch.searchsorted(ends, torch.arange(workers + 1) * ends[-1] // workers, right=True)
    edges[0] = 0
    totals = torch.empty(len(starts))
    size = form.bias.shape[1] if order else 0
    moments = torch.empty(len(starts), size, 1 + order * values.shape[1])
    _launch(_accumulate, form, values, starts, lengths, speakers, edges, totals, moments)
    return totals, moments


def _threads() -> int:
    return min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)


def _launch(kernel: Callable[..., None], form: Form, *tensors: Tensor) -> None:
    def arrays(*tensors: Tensor) -> list[Array]:
        return [tensor.detach().contiguous().numpy() for tensor in tensors]

    threads = torch.get_num_threads()
    with _launching:
        numba.set_num_threads(_threads())
        weights, bias, origin, shared = arrays(form.weights, form.bias, form.origin, form.shared)
        kernel(weights, bias, origin, shared, form.soft, *arrays(*tensors))
    if torch.get_num_threads() != threads:  # Numba's start-up resets the shared OpenMP pool.
        torch.set_num_threads(threads)


@njit
def _scratch(rows: int, columns: int) -> Array:
    """Zeros that begin on a cache line, with spare rows up to a multiple of four."""
    rows = (rows + 3) // 4 * 4
    memory = np.zeros(rows * columns + 16, np.float32)
    skip = -np.int64(memory.ctypes.data // 4) % 16
    return memory[skip : skip + rows * columns].reshape(rows, columns)


@njit(forceinline=True)
def _fill(tile: Array, values: Array, first: int, count: int, origin: Array, shared: Array) -> Any:
    """Transpose frames into the rows `[x, x²]` of `tile`, and give their shared score."""
    dim = len(origin)
    for t in range(np.uint64(count)):
        for i in range(np.uint64(dim)):
            tile[i, t] = values[np.uint64(first) + t, i] - origin[i]
    common = repeat(0.0)
    for i in range(dim):
        square = load(tile, i, 0) * load(tile, i, 0)
        store(tile, dim + i, 0, square)
        common = multiply_add(shared[i], square, common)
    return common


@njit(forceinline=True)
def _product(left: Array, rows: Any, inner: int, right: Array, column: int, sums: Any) -> Any:
    """Four rows of `sums + left @ right`, for `WIDTH` columns, without leaving the registers."""
    a, b, c, d = sums
    for i in range(np.uint64(inner)):
        x = load(right, i, column)
        a = multiply_add(left[rows[0], i], x, a)
        b = multiply_add(left[rows[1], i], x, b)
        c = multiply_add(left[rows[2], i], x, c)
        d = multiply_add(left[rows[3], i], x, d)
    return a, b, c, d


@njit(forceinline=True)
def _four(first: int, last: int) -> Any:
    """Four rows from `first`, repeating `last` rather than passing it."""
    return (
        np.uint64(first),
        np.uint64(min(first + 1, last)),
        np.uint64(min(first + 2, last)),
        np.uint64(min(first + 3, last)),
    )


@njit(forceinline=True)
def _speaker(weights: Array, bias: Array, soft: bool, tile: Array, scores: Array) -> Any:
    """One speaker's score for each frame of the tile, and what `scores` must be divided by.

    Leaves each component's score in `scores` or, if `soft`, its unnormalised posterior.
    """
    size, inner = weights.shape
    best = repeat(-np.inf)
    for j in range(0, size, 4):
        p, q, r, s = _four(j, size - 1)
        start = repeat(bias[p]), repeat(bias[q]), repeat(bias[r]), repeat(bias[s])
        a, b, c, d = _product(weights, (p, q, r, s), inner, tile, 0, start)
        store(scores, j, 0, a)
        store(scores, j + 1, 0, b)
        store(scores, j + 2, 0, c)
        store(scores, j + 3, 0, d)
        best = maximum(best, maximum(maximum(a, b), maximum(c, d)))
    mass = repeat(0.0)
    if soft:
        for j in range(size):
            share = exp(load(scores, j, 0) - best)
            store(scores, j, 0, share)
            mass = mass + share
        best = best + log(mass)
    return best, mass


@njit(forceinline=True)
def _sum_of_first(count: int, row: Lanes, lanes: Lanes) -> Any:
    return total(if_less(lanes, count, row, 0.0))


@njit(parallel=True, cache=True, nogil=True)
def _score(
    weights: Array,
    bias: Array,
    origin: Array,
    shared: Array,
    soft: bool,
    values: Array,
    offsets: Array,
    edges: Array,
    firsts: Array,
    totals: Array,
) -> None:
    for worker in prange(len(firsts)):
        _score_share(
            weights, bias, origin, shared, soft, values, offsets, edges, firsts, totals, worker
        )


@njit
def _score_share(
    weights: Array,
    bias: Array,
    origin: Array,
    shared: Array,
    soft: bool,
    values: Array,
    offsets: Array,
    edges: Array,
    firsts: Array,
    totals: Array,
    worker: Any,
) -> None:
    speakers, size = bias.shape
    tile, scores = _scratch(2 * len(origin), WIDTH), _scratch(size, WIDTH)
    best = _scratch(speakers, WIDTH)
    lanes = np.arange(WIDTH).astype(np.float32).reshape(1, WIDTH)
    worker = np.int64(worker)
    utterance, spare = firsts[worker], len(offsets) - 1 + worker
    for first in range(edges[worker], edges[worker + 1], WIDTH):
        count = min(WIDTH, edges[worker + 1] - first)
        common = _fill(tile, values, first, count, origin, shared)
        for k in range(speakers):
            store(best, k, 0, _speaker(weights[k], bias[k], soft, tile, scores)[0] + common)
        begin = 0
        while begin < count:
            end = min(offsets[utterance + 1] - first, count)
            row = totals[spare if utterance == firsts[worker] else utterance]
            for k in range(speakers):
                later = if_less(load(lanes, 0, 0), begin, 0.0, load(best, k, 0))
                row[k] += _sum_of_first(end, later, load(lanes, 0, 0))
            utterance += offsets[utterance + 1] == first + end
            begin = end


@njit(parallel=True, cache=True, nogil=True)
def _accumulate(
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
        for run in range(edges[worker], edges[worker + 1]):
            frames, k = values[starts[run] : starts[run] + lengths[run]], speakers[run]
            totals[run] = _run(weights[k], bias[k], origin, shared, soft, frames, moments[run])


@njit
def _run(
    weights: Array,
    bias: Array,
    origin: Array,
    shared: Array,
    soft: bool,
    frames: Array,
    moments: Array,
) -> float:
    """Align frames to one speaker: fill `moments`, and give the summed score."""
    dim, (size, width) = len(origin), moments.shape
    columns = -(-width // WIDTH) * WIDTH
    tile, scores = _scratch(2 * dim, WIDTH), _scratch(len(bias), WIDTH)
    powers, sums = _scratch(WIDTH, columns), _scratch(size, columns)
    lanes = np.arange(WIDTH).astype(np.float32).reshape(1, WIDTH)
    summed = 0.0
    for first in range(0, len(frames), WIDTH):
        count = min(WIDTH, len(frames) - first)
        common = _fill(tile, frames, first, count, origin, shared)
        best, mass = _speaker(weights, bias, soft, tile, scores)
        summed += _sum_of_first(count, best + common, load(lanes, 0, 0))
        if size:
            _powers(powers, frames, first, count, origin, width)
            if soft:
                _add_soft(sums, scores, size, mass, powers, count)
            else:
                _add_hard(sums, scores, size, best, powers, count)
    for j in range(size):
        for i in range(width):
            moments[j, i] = sums[j, i]
    return summed


@njit(forceinline=True)
def _powers(
    powers: Array, frames: Array, first: int, count: int, origin: Array, width: int
) -> None:
    """Write a row `[1, x]` or `[1, x, x²]` for each frame."""
    dim, one = np.uint64(len(origin)), np.uint64(1)
    for t in range(np.uint64(count)):
        powers[t, 0] = 1
        for i in range(dim):
            powers[t, one + i] = frames[np.uint64(first) + t, i] - origin[i]
        if width > 1 + len(origin):
            for i in range(dim):
                powers[t, one + dim + i] = powers[t, one + i] * powers[t, one + i]


@njit(forceinline=True)
def _add_soft(
    sums: Array, shares: Array, size: int, mass: Lanes, powers: Array, count: int
) -> None:
    scale = 1.0 / mass
    for j in range(size):
        store(shares, j, 0, load(shares, j, 0) * scale)
    for j in range(0, size, 4):
        for at in range(0, sums.shape[1], WIDTH):
            zero = repeat(0.0)
            rows = _product(shares, _four(j, size - 1), count, powers, at, (zero, zero, zero, zero))
            for row in range(4):
                store(sums, j + row, at, load(sums, j + row, at) + rows[row])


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
