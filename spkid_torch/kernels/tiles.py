"""What Numba's kernels do to a tile: `WIDTH` frames, one a lane, with a row for each term."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from spkid_torch.kernels.form import INT16_NORM
from spkid_torch.kernels.lanes import (
    SQUARE,
    WIDTH,
    Lanes,
    exp,
    load,
    log,
    maximum,
    multiply_add,
    multiply_add_pairs,
    pair,
    repeat,
    square_root,
    store,
    sums_as_floats,
    transpose,
)

Array = np.ndarray


class Kernel(NamedTuple):
    """One function, compiled either way on first use. The serial one needs no thread pool."""

    serial: Callable[..., None]
    parallel: Callable[..., None]


def kernel(**options: Any) -> Callable[[Any], Kernel]:
    """Compile, and cache that.

    Numba notices a change only in the kernel's own file, so its name takes in the others.
    """
    names = "form", "lanes", "packing", "tiles"
    sources = (Path(__file__).with_stem(name).read_bytes() for name in names)
    digest = hashlib.sha256(b"".join(sources)).hexdigest()[:8]

    def compiled(function: FunctionType, parallel: bool) -> Any:
        own = FunctionType(function.__code__, function.__globals__)
        own.__qualname__ += f"_{'parallel' if parallel else 'serial'}_{digest}"
        dispatcher = njit(parallel=parallel, nogil=True, **options)(own)
        with suppress(RuntimeError):  # No folder can be written, so each process compiles.
            dispatcher.enable_caching()
        return dispatcher

    return lambda function: Kernel(compiled(function, False), compiled(function, True))


@njit
def scratch(rows: int, columns: int) -> Array:
    """Zeros that begin on a cache line, with spare rows up to a multiple of four."""
    rows = (rows + 3) // 4 * 4
    memory = np.zeros(rows * columns + 16, np.float32)
    skip = -np.int64(memory.ctypes.data // 4) % 16
    return memory[skip : skip + rows * columns].reshape(rows, columns)


@njit
def buffers(origin: Array, size: int) -> Any:
    """`powers`, `tile`, `scores` and the padded origin, for one worker."""
    dim = len(origin)
    columns = (2 * dim // WIDTH + 2) * WIDTH
    powers, centre = scratch(WIDTH, columns), scratch(1, columns)
    for t in range(WIDTH):
        powers[t, 0] = 1
    for i in range(dim):
        centre[0, i] = origin[i]
    return powers, scratch(2 * dim + SQUARE, WIDTH), scratch(size, WIDTH), centre


@njit(forceinline=True)
def fill(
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
def product(
    left: Array, rows: Any, inner: int, right: Array, top: int, column: int, sums: Any
) -> Any:
    """Four rows of `sums + left @ right[top:]`, for `WIDTH` columns, within the registers."""
    a, b, c, d = sums
    for i in range(np.uint64(inner)):
        x = load(right, np.uint64(top) + i, column)
        a = multiply_add(left[rows[0], i], x, a)
        b = multiply_add(left[rows[1], i], x, b)
        c = multiply_add(left[rows[2], i], x, c)
        d = multiply_add(left[rows[3], i], x, d)
    return a, b, c, d


@njit(forceinline=True)
def four_rows(first: int, last: int) -> Any:
    """Four rows from `first`, repeating `last` rather than passing it."""
    return (
        np.uint64(first),
        np.uint64(min(first + 1, last)),
        np.uint64(min(first + 2, last)),
        np.uint64(min(first + 3, last)),
    )


@njit(forceinline=True)
def components(
    weights: Array, bias: Array, speaker: int, tiles: Array, top: int, scores: Array
) -> Lanes:
    """Write a speaker's components' `scores` for the tile at row `top`, and give the best.

    `weights` has a row for each component of each speaker.
    """
    size, best = bias.shape[1], repeat(-np.inf)
    first = np.uint64(speaker * size)
    for j in range(0, size, 4):
        p, q, r, s = four_rows(j, size - 1)
        k = np.uint64(speaker)
        start = repeat(bias[k, p]), repeat(bias[k, q]), repeat(bias[k, r]), repeat(bias[k, s])
        rows = first + p, first + q, first + r, first + s
        a, b, c, d = product(weights, rows, weights.shape[1], tiles, top, 0, start)
        store(scores, j, 0, a)
        store(scores, j + 1, 0, b)
        store(scores, j + 2, 0, c)
        store(scores, j + 3, 0, d)
        best = maximum(best, maximum(maximum(a, b), maximum(c, d)))
    return best


@njit(forceinline=True)
def quantise(tile: Array, balance: Array, tiles: Array, top: int) -> Lanes:
    """Write the tile's terms as pairs of int16 from row `top`. Gives each frame's step."""
    norm = repeat(1e-30)
    for i in range(len(balance)):
        term = load(tile, i, 0) * balance[i]
        norm = multiply_add(term, term, norm)
    gain = INT16_NORM / square_root(norm)
    for i in range(0, len(balance), 2):
        low, high = load(tile, i, 0) * balance[i], load(tile, i + 1, 0) * balance[i + 1]
        store(tiles, top + i // 2, 0, pair(low * gain, high * gain))
    return 1.0 / gain


@njit(forceinline=True)
def rough_components(
    pairs: Array, bias: Array, speaker: int, tiles: Array, top: int, step: Lanes, scores: Array
) -> Lanes:
    """`components` in int16. Two at a time, since AVX2 needs registers for the products too."""
    size, best, k = bias.shape[1], repeat(-np.inf), np.uint64(speaker)
    first = np.uint64(speaker * size)
    for j in range(0, size, 2):
        p, q, _, _ = four_rows(j, size - 1)
        a = b = repeat(0.0)
        for i in range(np.uint64(pairs.shape[1])):
            x = load(tiles, np.uint64(top) + i, 0)
            a = multiply_add_pairs(pairs[first + p, i], x, a)
            b = multiply_add_pairs(pairs[first + q, i], x, b)
        a = multiply_add(sums_as_floats(a), step, bias[k, p])
        b = multiply_add(sums_as_floats(b), step, bias[k, q])
        store(scores, j, 0, a)
        store(scores, j + 1, 0, b)
        best = maximum(best, maximum(a, b))
    return best


@njit(forceinline=True)
def log_sum_exp(scores: Array, size: int, best: Lanes) -> Any:
    """Turns `scores` into unnormalised posteriors, and gives their sum too."""
    mass = repeat(0.0)
    for j in range(size):
        share = exp(load(scores, j, 0) - best)
        store(scores, j, 0, share)
        mass = mass + share
    return best + log(mass), mass
