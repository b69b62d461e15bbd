"""CAM++ fused for the CPU. Each worker takes whole clips.

Activations are `(channels / PACK, time)`, so time runs along the lanes and a convolution is a
product with shifted loads. Sums are in float32.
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
    if_less,
    load,
    maximum,
    minimum,
    multiply_add,
    repeat,
    store,
    total,
)
from spkid_torch.kernels.packing import (
    DTYPE,
    PACK,
    load_two,
    multiply_add_packed,
    spread,
    store_two,
)
from spkid_torch.kernels.tiles import Array, kernel, scratch
from spkid_torch.kernels.torch_campplus import BLOCKS, GAP, GROWTH, SEGMENT, arranged
from spkid_torch.parts import Part

_PAD = 16  # Zero columns before the first.
_ROWS_AT_ONCE = 96  # Of a tile, which then stays in the first cache.
_BIN = 32 // PACK  # An image's rows for one bin.


class Weights(NamedTuple):
    """Matrices are `(outputs, inputs / PACK)`."""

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
    """The gates' outputs are padded with zeros to whole rows of lanes."""
    gate1_bias: Array
    gate2: Array
    gate2_bias: Array


def packed(weights: Part) -> list[Tensor]:
    """The stored weights as `Weights` lists them."""

    def pack(matrix: Tensor) -> Tensor:
        return matrix.to(DTYPE).contiguous().view(torch.float32)

    def taps(name: str) -> Tensor:
        return w[name].permute(0, 1, 3, 4, 2).flatten(2)

    w, products = arranged(weights, torch.float32)
    gates = w["gate1"], w["gate1_bias"], w["gate2"], w["gate2_bias"]
    head_bias = w["head_bias"].clone()
    head_bias[[1, 5]] += w["skip_bias"]
    return [
        *(pack(taps("stem")[0].repeat_interleave(PACK, 1)), w["stem_bias"][0]),
        *(pack(taps("head")), head_bias, pack(taps("skip"))),
        *(pack(w["tdnn"].T), w["tdnn_bias"][0]),
        torch.cat([pack(each.weight.T).flatten() for each in products]),
        torch.cat([torch.stack([each.low, each.high], 1) for each in products]),
        torch.cat([each.bias for each in products]),
        pack(w["local"].unflatten(2, (3, GROWTH)).permute(0, 3, 2, 1).flatten(2)),
        *(pad(each, (0, -each.shape[-1] % WIDTH)) for each in gates),
    ]


@njit(forceinline=True)
def _four(w: Array, n: int, k: int, x: Array, row: int, column: int, count: int, sums: Any) -> Any:
    """Add outputs `n` to `n + 3` of the weights from `k` on, for `count` rows of `x`."""
    a, b, c, d = sums
    for i in range(count):
        v, at = load(x, row + i, column), np.uint64(k + i)
        a = multiply_add_packed(v, w[np.uint64(n), at], a)
        b = multiply_add_packed(v, w[np.uint64(n + 1), at], b)
        c = multiply_add_packed(v, w[np.uint64(n + 2), at], c)
        d = multiply_add_packed(v, w[np.uint64(n + 3), at], d)
    return a, b, c, d


@njit(forceinline=True)
def _biases(bias: Array, n: int) -> Any:
    return repeat(bias[n]), repeat(bias[n + 1]), repeat(bias[n + 2]), repeat(bias[n + 3])


@njit(forceinline=True)
def _active(x: Any, real: Any) -> Any:
    """The ReLU, and zeros between clips."""
    return if_less(0.0, real, maximum(x, 0.0), 0.0)


@njit(forceinline=True)
def _store_active(out: Array, channel: int, column: int, sums: Any, real: Any) -> None:
    store_two(out, channel, column, _active(sums[0], real), _active(sums[1], real))
    store_two(out, channel + 2, column, _active(sums[2], real), _active(sums[3], real))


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
    """A 3×3 convolution to 32 channels. The rows go bin by bin, after one empty bin.

    It adds the `residual` if there is one, through the 1×1 convolution `skip` if there is one.
    """
    depth = w.shape[1] // 3
    for column in range(_PAD, end, WIDTH):
        for f in range(bins):
            for n in range(0, 32, 4):
                sums, channel = _biases(bias, n), 32 * (f + 1) + n
                for tap in range(3):
                    sums = _four(
                        w, n, tap * depth, x, f * stride * depth // 3, column + tap - 1, depth, sums
                    )
                if len(skip):
                    sums = _four(skip, n, 0, residual, _BIN * (2 * f + 1), column, _BIN, sums)
                elif len(residual):
                    a, b = load_two(residual, channel, column)
                    c, d = load_two(residual, channel + 2, column)
                    sums = sums[0] + a, sums[1] + b, sums[2] + c, sums[3] + d
                _store_active(out, channel, column, sums, load(real, 0, column))
    for row in range(_BIN * (bins + 1), _BIN * (bins + 2)):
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
    return y[_BIN : 11 * _BIN]


@njit
def _product(
    w: Array, bounds: Array, bias: Array, x: Array, tile: Array, out: Array, end: int
) -> None:
    """A clamp and a 1×1 convolution, to float32."""
    for column in range(_PAD, end, WIDTH):
        for first in range(0, w.shape[1], _ROWS_AT_ONCE):
            count = min(_ROWS_AT_ONCE, w.shape[1] - first)
            for k in range(PACK * first, PACK * (first + count), 2):
                a, b = load_two(x, k, column)
                a = minimum(maximum(a, bounds[k, 0]), bounds[k, 1])
                b = minimum(maximum(b, bounds[k + 1, 0]), bounds[k + 1, 1])
                store_two(tile, k - PACK * first, 0, a, b)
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
            for c in range(128):
                small[1, c] = small[0, c] + _active_sums(sums, c, first, length, ramp)[0] / length
            for at in range(0, 64, WIDTH):
                hidden = load(w.gate1_bias, layer, at)
                for c in range(128):
                    hidden = multiply_add(load(first_layer, c, at), small[1, c], hidden)
                store(small, 2, at, maximum(hidden, 0.0))
            for at in range(0, 32, WIDTH):
                logits = load(w.gate2_bias, layer, at)
                for c in range(64):
                    logits = multiply_add(load(second_layer, c, at), small[2, c], logits)
                e = exp(minimum(logits, 0.0 - logits))
                store(small, 3, at, if_less(logits, 0.0, e, 1.0) / (e + 1.0))
            for j in range(32):
                _fill(gates[j], first, first + length, small[3, j])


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
                rows = 10 * _BIN * (1 if tap == 2 else 2)
                four = _four(w.tdnn, n, 20 * _BIN * tap, x, 0, column + tap - 1, rows, four)
            _store_active(grown, n, column, four, load(real, 0, column))
    at: Any
    bound: Any
    bias: Any
    width, layer, at, bound, bias, zeros = np.int64(128), np.int64(0), 0, 0, 0, ramp[0, WIDTH:]
    for layers, reach in BLOCKS:
        for number in range(layers + 1):
            outputs = 128 if number < layers else width // 2
            matrix = w.products[at : at + outputs * width // PACK].reshape(outputs, width // PACK)
            _product(matrix, w.bounds[bound:], w.biases[bias:], grown, tile, sums, end)
            at, bound, bias = at + matrix.size, bound + width, bias + outputs
            for column in range(_PAD, end, WIDTH):
                for n in range(0, outputs, 4):
                    a, b = load(sums, n, column), load(sums, n + 1, column)
                    c, d = load(sums, n + 2, column), load(sums, n + 3, column)
                    if number < layers:
                        _store_active(hidden, n, column, (a, b, c, d), load(real, 0, column))
                    else:
                        store_two(grown, n, column, a, b)
                        store_two(grown, n + 2, column, c, d)
            if number == layers:
                width //= 2
                break
            _gates(w, layer, sums, spans, ramp, gates)
            local = w.local[layer]
            for column in range(_PAD, end, WIDTH):
                for n in range(0, 32, 4):
                    four = _biases(zeros, n)
                    for tap in range(3):
                        near, rows = column + (tap - 1) * reach, 128 // PACK
                        four = _four(local, n, rows * tap, hidden, 0, near, rows, four)
                    a, b = four[0] * load(gates, n, column), four[1] * load(gates, n + 1, column)
                    c = four[2] * load(gates, n + 2, column)
                    d = four[3] * load(gates, n + 3, column)
                    store_two(grown, width + n, column, a, b)
                    store_two(grown, width + n + 2, column, c, d)
            width, layer = width + GROWTH, layer + 1
    return sums


@njit
def _columns(count: int) -> int:
    """Whole tiles between their pads, in an odd number of cache lines so that rows do not clash."""
    return (-(-count // WIDTH) * WIDTH + 31) // 32 * 32 + 3 * _PAD


@njit(error_model="numpy")
def _work(w: Weights, values: Array, bounds: Array, groups: Array, most: int, out: Array) -> None:
    wide, narrow = _columns(2 * most), _columns(most)
    # Stacked, so that it is allocated at once. Each `np.int64` saves Numba a specialisation.
    big, small = (
        scratch(np.int64(84 + 166 * _BIN), wide),
        scratch(np.int64(548 + 56 * _BIN), narrow),
    )
    stem, frames, rest = big[:82], big[82:83], big[84:]
    images = rest[: 82 * _BIN], rest[82 * _BIN : 124 * _BIN], rest[124 * _BIN :]
    steps, ramp, gates, rest = small[:1], small[1:2], small[4:36], small[548:]
    parted, hidden, grown = rest[: 20 * _BIN], rest[20 * _BIN : 24 * _BIN], rest[24 * _BIN :]
    tile = scratch(np.int64(_ROWS_AT_ONCE), np.int64(WIDTH))
    work, zero, one = (
        (grown, hidden, small[36:548], gates, tile, ramp),
        np.float32(0),
        np.float32(1),
    )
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
        for row in range(1, 81):
            for column in range(_PAD, _PAD + 2 * at, WIDTH):
                store(stem, row, column, spread(load(stem, row, column)))
        image = _head(w, stem, images, frames, _PAD + 2 * at)
        for row in range(len(parted)):
            odd, own = divmod(row, len(image))
            source, target = image[own, _PAD + odd :], parted[row, _PAD:]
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
