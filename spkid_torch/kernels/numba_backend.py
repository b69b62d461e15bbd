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
    SQUARE,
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
    transpose,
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


@njit
def _buffers(origin: Array, size: int) -> Any:
    """`powers`, `tile`, `scores`, the padded origin and the lanes' numbers, for one worker."""
    dim = len(origin)
    columns = (2 * dim // WIDTH + 2) * WIDTH
    powers, centre = _scratch(WIDTH, columns), _scratch(1, columns)
    for t in range(WIDTH):
        powers[t, 0] = 1
    for i in range(dim):
        centre[0, i] = origin[i]
    lanes = np.arange(WIDTH).astype(np.float32).reshape(1, WIDTH)
    return powers, _scratch(2 * dim + SQUARE, WIDTH), _scratch(size, WIDTH), centre, lanes


@njit(forceinline=True)
def _fill(
    powers: Array, tile: Array, values: Array, first: int, count: int, centre: Array, shared: Array
) -> Any:
    """Write frames as rows `[1, x]` of `powers` and columns `[x, x²]` of `tile`.

    Gives their shared score. A row of lanes runs on into the next frames, and what it takes from
    there lands in columns that are never used. Only at the end of `values` would that be unsafe.
    """
    dim = len(shared)
    safe = min(count, max(len(values) - first - (WIDTH + dim - 1) // dim, 0))
    for t in range(safe):
        for at in range(0, dim, WIDTH):
            store(powers, t, 1 + at, load(values, first + t, at) - load(centre, 0, at))
    for t in range(safe, count):
        for i in range(dim):
            powers[t, 1 + i] = values[first + t, i] - centre[0, i]
    for t in range(0, count, SQUARE):
        for i in range(0, dim, SQUARE):
            transpose(powers, t, 1 + i, tile, i, t)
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
    powers, tile, scores, centre, lanes = _buffers(origin, size)
    best = _scratch(speakers, WIDTH)
    worker = np.int64(worker)
    utterance, spare = firsts[worker], len(offsets) - 1 + worker
    for first in range(edges[worker], edges[worker + 1], WIDTH):
        count = min(WIDTH, edges[worker + 1] - first)
        common = _fill(powers, tile, values, first, count, centre, shared)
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
        _accumulate_share(
            weights,
            bias,
            origin,
            shared,
            soft,
            values,
            starts,
            lengths,
            speakers,
            edges,
            totals,
            moments,
            worker,
        )


@njit
def _accumulate_share(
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
    worker: Any,
) -> None:
    dim, (_, size, width) = len(origin), moments.shape
    powers, tile, scores, centre, lanes = _buffers(origin, bias.shape[1])
    sums = _scratch(size, -(-width // WIDTH) * WIDTH)
    for run in range(edges[worker], edges[np.int64(worker) + 1]):
        k, end, summed = speakers[run], starts[run] + lengths[run], 0.0
        for first in range(starts[run], end, WIDTH):
            count = min(WIDTH, end - first)
            common = _fill(powers, tile, values, first, count, centre, shared)
            best, mass = _speaker(weights[k], bias[k], soft, tile, scores)
            summed += _sum_of_first(count, best + common, load(lanes, 0, 0))
            if width > 1 + dim:
                for t in range(0, count, SQUARE):
                    for i in range(0, dim, SQUARE):
                        transpose(tile, dim + i, t, powers, t, 1 + dim + i)
            if size and soft:
                _add_soft(sums, scores, size, mass, powers, count)
            elif size:
                _add_hard(sums, scores, size, best, powers, count)
        totals[run] = summed
        for j in range(np.uint64(size)):
            for i in range(np.uint64(width)):
                moments[run, j, i] = sums[j, i]
            for at in range(0, sums.shape[1], WIDTH):
                store(sums, j, at, repeat(0.0))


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
