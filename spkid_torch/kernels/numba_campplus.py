"""CAM++ fused for CPUs with bfloat16 instructions. Each worker takes whole clips.

Activations are `(channels / 2, time)`: time runs along the lanes, and each holds two channels.
A convolution is then a product with shifted loads. Sums stay in float32.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor
from torch.nn.functional import pad

from spkid_torch.kernels.lanes import (
    WIDTH,
    exp,
    halves,
    high_half,
    if_less,
    load,
    low_half,
    maximum,
    minimum,
    multiply_add,
    multiply_add_halves,
    repeat,
    store,
    total,
)
from spkid_torch.kernels.tiles import Array, kernel, scratch
from spkid_torch.kernels.torch_campplus import BLOCKS, GAP, GROWTH, SEGMENT, arranged
from spkid_torch.parts import Part

_PAD = 16  # Zero columns before the first.
_ROWS_AT_ONCE = 96  # Of a tile, which then stays in the first cache.


class Weights(NamedTuple):
    """Matrices are `(outputs, inputs / 2)`, with two bfloat16 in each number."""

    stem: Array
    stem_bias: Array
    head: Array
    head_bias: Array
    skip: Array
    tdnn: Array
    tdnn_bias: Array
    products: Array
    """Those of the dense layers and the transitions, end to end in the order of their use."""
    bounds: Array
    biases: Array
    local: Array
    gate1: Array
    gate1_bias: Array
    gate2: Array
    """Padded with zeros to 64 outputs, as its bias is."""
    gate2_bias: Array


def paired(weights: Part) -> list[Tensor]:
    """The stored weights as `Weights` lists them."""

    def pairs(matrix: Tensor) -> Tensor:
        return matrix.bfloat16().contiguous().view(torch.float32)

    def taps(name: str) -> Tensor:
        return w[name].permute(0, 1, 3, 4, 2).flatten(2)

    w, products = arranged(weights, torch.float32)
    head_bias = w["head_bias"].clone()
    head_bias[[1, 5]] += w["skip_bias"]
    return [
        *(pairs(taps("stem")[0].repeat_interleave(2, 1)), w["stem_bias"][0]),
        *(pairs(taps("head")), head_bias, pairs(taps("skip"))),
        *(pairs(w["tdnn"].T), w["tdnn_bias"][0]),
        torch.cat([pairs(each.weight.T).flatten() for each in products]),
        torch.cat([torch.stack([each.low, each.high], 1) for each in products]),
        torch.cat([each.bias for each in products]),
        pairs(w["local"].unflatten(2, (3, GROWTH)).permute(0, 3, 2, 1).flatten(2)),
        *(w["gate1"], w["gate1_bias"], pad(w["gate2"], (0, 32)), pad(w["gate2_bias"], (0, 32))),
    ]


@njit(forceinline=True)
def _four(w: Array, n: int, k: int, x: Array, row: int, column: int, count: int, sums: Any) -> Any:
    """Add outputs `n` to `n + 3` of the weights from `k` on, for `count` rows of `x`."""
    a, b, c, d = sums
    for i in range(count):
        v, at = load(x, row + i, column), np.uint64(k + i)
        a = multiply_add_halves(v, w[np.uint64(n), at], a)
        b = multiply_add_halves(v, w[np.uint64(n + 1), at], b)
        c = multiply_add_halves(v, w[np.uint64(n + 2), at], c)
        d = multiply_add_halves(v, w[np.uint64(n + 3), at], d)
    return a, b, c, d


@njit(forceinline=True)
def _biases(bias: Array, n: int) -> Any:
    return repeat(bias[n]), repeat(bias[n + 1]), repeat(bias[n + 2]), repeat(bias[n + 3])


@njit(forceinline=True)
def _store_active(out: Array, row: int, column: int, sums: Any, real: Any) -> None:
    """The ReLU, and zeros between clips."""
    first = halves(maximum(sums[0], 0.0), maximum(sums[1], 0.0))
    second = halves(maximum(sums[2], 0.0), maximum(sums[3], 0.0))
    store(out, row, column, if_less(0.0, real, first, 0.0))
    store(out, row + 1, column, if_less(0.0, real, second, 0.0))


@njit
def _image(
    w: Array,
    bias: Array,
    x: Array,
    stride: int,
    out: Array,
    bins: int,
    real: Array,
    end: int,
    skip: Array,
    residual: Array,
) -> None:
    """A 3×3 convolution to 32 channels. A row is a bin's pair of channels, after one empty bin.

    It adds the `residual` if there is one, through the 1×1 convolution `skip` if there is one.
    """
    depth = w.shape[1] // 3
    for column in range(_PAD, end, WIDTH):
        for f in range(bins):
            for n in range(0, 32, 4):
                sums, row = _biases(bias, n), 16 * (f + 1) + n // 2
                for tap in range(3):
                    sums = _four(
                        w, n, tap * depth, x, f * stride * depth // 3, column + tap - 1, depth, sums
                    )
                if len(skip):
                    sums = _four(skip, n, 0, residual, 16 * (2 * f + 1), column, 16, sums)
                elif len(residual):
                    u, v = load(residual, row, column), load(residual, row + 1, column)
                    a, b, c, d = sums
                    sums = a + low_half(u), b + high_half(u), c + low_half(v), d + high_half(v)
                _store_active(out, row, column, sums, load(real, 0, column))
    for row in range(16 * (bins + 1), 16 * (bins + 2)):
        _fill(out[row], np.int64(_PAD), end, np.float32(0))


@njit
def _head(w: Weights, stem: Array, images: Any, real: Array, end: int) -> Array:
    x, y, z = images
    no, one, two, bins = z[:0], np.int64(1), np.int64(2), np.int64(80)
    _image(w.stem, w.stem_bias, stem, one, x, bins, real, end, no, no)
    for level in range(2):
        n, bins = 4 * level, bins // 2
        _image(w.head[n], w.head_bias[n], x, two, y, bins, real, end, no, no)
        _image(w.head[n + 1], w.head_bias[n + 1], y, one, z, bins, real, end, w.skip[level], x)
        _image(w.head[n + 2], w.head_bias[n + 2], z, one, y, bins, real, end, no, no)
        _image(w.head[n + 3], w.head_bias[n + 3], y, one, x, bins, real, end, no, z)
    _image(w.head[8], w.head_bias[8], x, two, y, bins // 2, real, end, no, no)
    return y[16:176]


@njit
def _product(
    w: Array, bounds: Array, bias: Array, x: Array, tile: Array, out: Array, end: int
) -> None:
    """A clamp and a 1×1 convolution, to float32."""
    for column in range(_PAD, end, WIDTH):
        for first in range(0, w.shape[1], _ROWS_AT_ONCE):
            count = min(_ROWS_AT_ONCE, w.shape[1] - first)
            for i in range(count):
                v, k = load(x, first + i, column), 2 * (first + i)
                low = minimum(maximum(low_half(v), bounds[k, 0]), bounds[k, 1])
                high = minimum(maximum(high_half(v), bounds[k + 1, 0]), bounds[k + 1, 1])
                store(tile, i, 0, halves(low, high))
            for n in range(0, len(w), 4):
                sums = _biases(bias, n)
                if first:
                    sums = (
                        load(out, n, column),
                        load(out, n + 1, column),
                        load(out, n + 2, column),
                        load(out, n + 3, column),
                    )
                a, b, c, d = _four(w, n, first, tile, 0, 0, count, sums)
                store(out, n, column, a)
                store(out, n + 1, column, b)
                store(out, n + 2, column, c)
                store(out, n + 3, column, d)


@njit(forceinline=True)
def _active_sums(x: Array, row: int, first: int, count: int, ramp: Array) -> tuple[Any, Any]:
    """Of the ReLU of some of a row, and of its square."""
    plain = squares = repeat(0.0)
    for at in range(0, count, WIDTH):
        v = if_less(load(ramp, 0, 0), count - at, maximum(load(x, row, first + at), 0.0), 0.0)
        plain, squares = plain + v, squares + v * v
    return total(plain), total(squares)


@njit(error_model="numpy")
def _gates(w: Weights, layer: int, sums: Array, spans: Array, ramp: Array, gates: Array) -> None:
    """The context-aware masks, from the means of each segment and of its clip."""
    small = scratch(np.int64(4), np.int64(128))
    first_layer = w.gate1[layer]
    second_layer = w.gate2[layer]
    for clip in range(len(spans)):
        start, count = spans[clip, 0], spans[clip, 1]
        for c in range(128):
            small[0, c] = _active_sums(sums, c, start, count, ramp)[0] / count
        for first in range(start, start + count, SEGMENT):
            length = min(SEGMENT, start + count - first)
            hidden, logits = load(w.gate1_bias, layer, 0), load(w.gate2_bias, layer, 0)
            for c in range(128):
                context = small[0, c] + _active_sums(sums, c, first, length, ramp)[0] / length
                hidden = multiply_add(load(first_layer, c, 0), context, hidden)
            store(small, 1, 0, maximum(hidden, 0.0))
            for c in range(64):
                logits = multiply_add(load(second_layer, c, 0), small[1, c], logits)
            e = exp(minimum(logits, 0.0 - logits))
            store(small, 2, 0, if_less(logits, 0.0, e, 1.0) / (e + 1.0))
            for j in range(32):
                _fill(gates[j], first, first + length, small[2, j])


@njit
def _fill(row: Array, first: int, last: int, value: Any) -> None:
    for at in range(np.uint64(first), np.uint64(last)):
        row[at] = value


@njit
def _body(w: Weights, x: Array, work: Any, real: Array, spans: Array, end: int) -> Array:
    """From the even frames' rows and then the odd ones' to the last transition's sums."""
    grown, hidden, sums, gates, tile, ramp = work
    for column in range(_PAD, end, WIDTH):
        for n in range(0, 128, 4):
            four = _biases(w.tdnn_bias, n)
            for tap in range(3):
                four = _four(
                    w.tdnn, n, 320 * tap, x, 0, column + tap - 1, 160 if tap == 2 else 320, four
                )
            _store_active(grown, n // 2, column, four, load(real, 0, column))
    at: Any
    bound: Any
    bias: Any
    width, layer, at, bound, bias, zeros = np.int64(64), np.int64(0), 0, 0, 0, ramp[0, WIDTH:]
    for layers, reach in BLOCKS:
        for number in range(layers + 1):
            outputs = 128 if number < layers else width
            matrix = w.products[at : at + outputs * width].reshape(outputs, width)
            _product(matrix, w.bounds[bound:], w.biases[bias:], grown, tile, sums, end)
            at, bound, bias = at + outputs * width, bound + 2 * width, bias + outputs
            for column in range(_PAD, end, WIDTH):
                for n in range(0, outputs, 4):
                    a, b = load(sums, n, column), load(sums, n + 1, column)
                    c, d = load(sums, n + 2, column), load(sums, n + 3, column)
                    if number < layers:
                        _store_active(hidden, n // 2, column, (a, b, c, d), load(real, 0, column))
                    else:
                        store(grown, n // 2, column, halves(a, b))
                        store(grown, n // 2 + 1, column, halves(c, d))
            if number == layers:
                width //= 2
                break
            _gates(w, layer, sums, spans, ramp, gates)
            local = w.local[layer]
            for column in range(_PAD, end, WIDTH):
                for n in range(0, 32, 4):
                    four = _biases(zeros, n)
                    for tap in range(3):
                        four = _four(
                            local, n, 64 * tap, hidden, 0, column + (tap - 1) * reach, 64, four
                        )
                    a, b = four[0] * load(gates, n, column), four[1] * load(gates, n + 1, column)
                    c = four[2] * load(gates, n + 2, column)
                    d = four[3] * load(gates, n + 3, column)
                    store(grown, width + n // 2, column, halves(a, b))
                    store(grown, width + n // 2 + 1, column, halves(c, d))
            width, layer = width + 16, layer + 1
    return sums


@njit
def _columns(count: int) -> int:
    """Whole tiles between their pads, in an odd number of cache lines so that rows do not clash."""
    return -(-count // WIDTH) * WIDTH + 3 * _PAD


@njit(error_model="numpy")
def _work(w: Weights, values: Array, bounds: Array, groups: Array, most: int, out: Array) -> None:
    wide, narrow = _columns(2 * most), _columns(most)
    # Stacked, so that it is allocated at once. Each `np.int64` saves Numba a specialisation.
    big, small = scratch(np.int64(2740), wide), scratch(np.int64(1448), narrow)
    stem, frames, images = big[:82], big[82:83], (big[84:1396], big[1396:2068], big[2068:])
    parted = small[:320]
    steps = small[320:321]
    tile = scratch(np.int64(_ROWS_AT_ONCE), np.int64(WIDTH))
    ramp, zero, one = small[321:322], np.float32(0), np.float32(1)
    work = small[324:836], small[836:900], small[900:1412], small[1412:], tile, ramp
    for lane in range(WIDTH):
        ramp[0, lane] = lane
    for group in range(len(groups)):
        first, last = groups[group, 0], groups[group, 1]
        spans, at = np.empty((last - first, 2), np.int64), np.int64(0)
        for row in range(83):
            _fill(big[row], at, wide, zero)
        _fill(steps[0], at, narrow, zero)
        for clip in range(first, last):
            length, start = bounds[clip + 1] - bounds[clip], _PAD + 2 * at
            for frame in range(length):
                for f in range(80):
                    stem[1 + f, start + frame] = values[bounds[clip] + frame, f]
            spans[clip - first, 0], spans[clip - first, 1] = _PAD + at, (length + 1) // 2
            _fill(frames[0], start, start + length, one)
            _fill(steps[0], _PAD + at, _PAD + at + (length + 1) // 2, one)
            at += (length + 1) // 2 + GAP
        for row in range(1, 81):  # Both halves together hold 16 bits of each input.
            for column in range(_PAD, _PAD + 2 * at, WIDTH):
                exact = load(stem, row, column)
                store(stem, row, column, halves(exact - high_half(exact), high_half(exact)))
        image = _head(w, stem, images, frames, _PAD + 2 * at)
        for row in range(320):
            source, target = image[row % 160, _PAD + row // 160 :], parted[row, _PAD:]
            for step in range(at):
                target[step] = source[2 * step]
        sums = _body(w, parted, work, steps, spans, _PAD + at)
        for clip in range(first, last):
            start, count = spans[clip - first, 0], spans[clip - first, 1]
            for c in range(512):
                plain, squares = _active_sums(sums, c, start, count, ramp)
                out[clip, 0, c], out[clip, 1, c] = plain / count, squares / count


@kernel()
def moments(
    w: Weights, values: Array, bounds: Array, groups: Array, edges: Array, most: int, out: Array
) -> None:
    """Each clip's mean and mean square before the last layer, `(clips, 2, 512)`.

    Worker `i` takes the `groups` of clips between two `edges`. None has over `most` steps.
    """
    for worker in prange(len(edges) - 1):
        _work(w, values, bounds, groups[edges[worker] : edges[worker + 1]], most, out)
