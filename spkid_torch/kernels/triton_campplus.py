"""CAM++ fused in Triton: a launch for each convolution, and two for each dense layer.

A dense block's activations are one array, to which each layer adds its columns in place. There a
program takes one segment of a clip, so the sums behind the contexts come with the product.
"""

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from spkid_torch.frames import Frames, sent
from spkid_torch.kernels.torch_campplus import (
    BINS,
    BLOCKS,
    BOTTLENECK,
    GAP,
    GROWTH,
    SEGMENT,
    Network,
    Product,
    arranged,
    runs,
    spaced,
)
from spkid_torch.kernels.triton_accumulate import Block
from spkid_torch.parts import Part

_STEPS = 65536  # At once. Their activations take about 1.3 GB.
_LEAD = 2  # Zero frames before the first clip, so that step `s` hears five from frame `2 s`.
_SEGMENT, _ROWS = tl.constexpr(SEGMENT), tl.constexpr(128)
_CONVOLVE = {"PLACES": 128, "num_warps": 4}
_PRODUCT = {"CHUNK": 64, "num_warps": 8, "num_stages": 3}
_MASK = {"num_warps": 4}


def campplus(weights: Part, frames: Frames, dtype: torch.dtype) -> Tensor:
    network, parts = weights.derived(_with_tdnn, weights, dtype), []
    with torch.cuda.device_of(frames.values):
        for clips in (frames.slice(*run) for run in runs(frames, _STEPS)):
            starts, places = spaced(clips)
            x = _head(network[0], clips.values, places + _LEAD, 2 * int(starts[-1]) + _LEAD)
            parts.append(_body(network, x, starts))
    return torch.cat(parts)


def _with_tdnn(weights: Part, dtype: torch.dtype) -> Network:
    """The first TDNN layer is one more product, whose bounds let everything through."""
    w, products = arranged(weights, dtype)
    far = torch.full_like(w["tdnn"][:, 0], torch.inf)
    return w, [Product(-far, far, w["tdnn"].contiguous(), w["tdnn_bias"][0]), *products]


def _head(w: dict[str, Tensor], values: Tensor, places: np.ndarray, frames: int) -> Tensor:
    """`(frames, 10, 32)`, which is zeros between the clips."""
    x, real = values.new_zeros(frames, BINS, 1), values.new_zeros(frames)
    rows = sent(places, x.device)
    x.index_copy_(0, rows, values.unsqueeze(2))
    real.index_fill_(0, rows, 1)

    def conv(x: Tensor, name: str, n: int, stride: int, residual: Tensor | None = None) -> Tensor:
        bins = x.shape[1] // stride
        out, shortcut = w[name].new_empty(frames, bins, 32), list[Tensor | None]([None, None])
        if residual is not None and residual.shape[1] > bins:
            shortcut = [w["skip"][n // 4], w["skip_bias"][n // 4]]
        _convolve[(triton.cdiv(frames * bins, _CONVOLVE["PLACES"]),)](
            *(x, real, w[name][n], w[f"{name}_bias"][n], residual, *shortcut, out),
            *(frames, bins, stride, x.shape[2]),
            **_CONVOLVE,
        )
        return out

    x = conv(x, "stem", 0, 1)
    for block in range(4):
        x = conv(conv(x, "head", 2 * block, 2 - block % 2), "head", 2 * block + 1, 1, x)
    return conv(x, "head", 8, 2)


def _body(network: Network, head: Tensor, starts: np.ndarray) -> Tensor:
    w, products, steps = network[0], iter(network[1]), np.diff(starts) - GAP
    firsts = np.append(0, (-(-steps // SEGMENT)).cumsum())
    clips = np.repeat(np.arange(len(steps)), np.diff(firsts))
    places = np.arange(len(clips)) - firsts[clips]
    segments = sent(np.stack([starts[clips], steps[clips], places], 1), head.device)
    sums = head.new_empty(len(clips), 2, 512, dtype=torch.float32)

    def product(x: Tensor, stride: int, out: Tensor, floor: float, order: int) -> Tensor:
        layer = next(products)
        width, outputs = layer.weight.shape
        _product[len(clips), outputs // 128](
            *(x, stride, *layer, width, outputs, floor, segments, out, out.shape[1], sums, order),
            **_PRODUCT,
        )
        return out

    hidden, layer = head.new_empty(starts[-1], BOTTLENECK), 0
    masks = [w[name] for name in ("local", "gate1", "gate1_bias", "gate2", "gate2_bias")]
    x, stride, floor, width = head, 640, 0.0, 128
    for count, reach in BLOCKS:
        grown = head.new_empty(starts[-1], width + count * GROWTH)
        x, stride, floor = product(x, stride, grown, floor, 1), grown.shape[1], -np.inf
        for at in range(width, stride, GROWTH):
            product(x, stride, hidden, 0.0, 1)
            _mask[(len(clips),)](
                hidden, sums, segments, *masks, layer, reach, x, stride, at, **_MASK
            )
            layer += 1
        width = stride // 2
    product(x, stride, x.new_empty(len(x), width), 0.0, 2)
    totals = torch.segment_reduce(sums, "sum", offsets=sent(firsts, x.device), unsafe=True)
    return totals / sent(steps, x.device)[:, None, None]


@triton.jit(do_not_specialize=["frames", "bins", "stride"])
def _convolve(
    x: Block,
    real: Block,
    weight: Block,
    bias: Block,
    residual: Block,
    skip: Block,
    skip_bias: Block,
    out: Block,
    frames: Block,
    bins: Block,
    stride: Block,
    INPUTS: tl.constexpr,
    PLACES: tl.constexpr,
) -> None:
    """A 3×3 convolution to 32 channels, a `residual` by way of any `skip`, and a ReLU."""
    places, channels = tl.program_id(0) * PLACES + tl.arange(0, PLACES), tl.arange(0, 32)
    inside = places < frames * bins
    wanted = (tl.load(real + places // bins, inside, 0) != 0)[:, None]
    rows, bin_ = places.to(tl.int64)[:, None], (places % bins * stride)[:, None]
    width = bins * stride
    y = tl.zeros((PLACES, 32), tl.float32) + tl.load(bias + channels)[None, :]
    if INPUTS == 1:
        taps = tl.arange(0, 16)[None, :]
        near = bin_ + taps % 3 - 1
        known = wanted & (near >= 0) & (near < width) & (taps < 9)
        a = tl.load(x + rows + (taps // 3 - 1) * width + taps % 3 - 1, known, 0.0)
        b = tl.load(weight + 9 * channels[:, None] + taps, taps < 9, 0.0)
        y = tl.dot(a, tl.trans(b).to(tl.float32), y)
    else:
        for tap in tl.static_range(9):
            near = bin_ + tap % 3 - 1
            source = x + (rows * stride + (tap // 3 - 1) * width + tap % 3 - 1) * 32
            a = tl.load(source + channels[None, :], wanted & (near >= 0) & (near < width), 0.0)
            b = tl.load(weight + 288 * channels[None, :] + 32 * tap + channels[:, None])
            y = tl.dot(a, b, y)
    if skip is not None:
        a = tl.load(residual + rows * 64 + channels[None, :], wanted, 0.0)
        y = tl.dot(a, tl.load(skip + 32 * channels[None, :] + channels[:, None]), y)
        y += tl.load(skip_bias + channels)[None, :]
    elif residual is not None:
        y += tl.load(residual + rows * 32 + channels[None, :], wanted, 0.0)
    y = tl.where(wanted, tl.maximum(y, 0.0), 0.0)
    tl.store(out + rows * 32 + channels[None, :], y, inside[:, None])


@triton.jit
def _product(
    x: Block,
    stride: Block,
    low: Block,
    high: Block,
    weight: Block,
    bias: Block,
    width: Block,
    outputs: Block,
    floor: Block,
    segments: Block,
    out: Block,
    out_stride: Block,
    sums: Block,
    ORDER: tl.constexpr,
    CHUNK: tl.constexpr,
) -> None:
    """128 outputs of a `Product` for one segment, no lower than `floor`, and their sums."""
    segment, columns = tl.program_id(0), tl.program_id(1) * 128 + tl.arange(0, 128)
    start, _, _, steps, wanted = _segment(segments, segment)
    rows = (start + steps)[:, None]
    y = tl.zeros((_ROWS, 128), tl.float32)
    for first in range(0, width, CHUNK):
        inputs = first + tl.arange(0, CHUNK)
        known = inputs < width
        a = tl.load(x + rows * stride + inputs[None, :], wanted & known[None, :], 0.0)
        lowest, highest = tl.load(low + inputs, known, 0.0), tl.load(high + inputs, known, 0.0)
        a = tl.minimum(tl.maximum(a, lowest[None, :]), highest[None, :]).to(a.dtype)
        b = tl.load(weight + inputs[:, None] * outputs + columns[None, :], known[:, None], 0.0)
        y = tl.dot(a, b, y)
    y = tl.where(wanted, tl.maximum(y + tl.load(bias + columns)[None, :], floor), 0.0)
    tl.store(out + rows * out_stride + columns[None, :], y, wanted)
    tl.store(sums + segment * 1024 + columns, tl.sum(y, 0))
    if ORDER == 2:
        tl.store(sums + segment * 1024 + 512 + columns, tl.sum(y * y, 0))


@triton.jit(do_not_specialize=["layer", "reach"])
def _mask(
    hidden: Block,
    sums: Block,
    segments: Block,
    local: Block,
    gate1: Block,
    gate1_bias: Block,
    gate2: Block,
    gate2_bias: Block,
    layer: Block,
    reach: Block,
    out: Block,
    stride: Block,
    at: Block,
) -> None:
    """Context-aware masking of one segment: its dilated convolution, times its context's gate."""
    segment = tl.program_id(0)
    start, count, place, steps, wanted = _segment(segments, segment)
    inputs, middle, outputs = tl.arange(0, 128), tl.arange(0, 64), tl.arange(0, 32)

    own = tl.minimum(count - place * _SEGMENT, _SEGMENT)
    context = tl.load(sums + segment * 1024 + inputs) / own
    for other in range(tl.cdiv(count, _SEGMENT)):
        context += tl.load(sums + (segment - place + other) * 1024 + inputs) / count
    first = tl.load(gate1 + (layer * 128 + inputs[:, None]) * 64 + middle[None, :])
    gate = tl.sum(context[:, None] * first, 0) + tl.load(gate1_bias + layer * 64 + middle)
    second = tl.load(gate2 + (layer * 64 + middle[:, None]) * 32 + outputs[None, :])
    logits = tl.sum(tl.maximum(gate, 0.0)[:, None] * second, 0)
    logits += tl.load(gate2_bias + layer * 32 + outputs)

    y = tl.zeros((_ROWS, 32), tl.float32)
    for tap in tl.static_range(3):
        near = (steps + (tap - 1) * reach)[:, None]
        known = wanted & (near >= 0) & (near < count)
        a = tl.load(hidden + (start + near) * 128 + inputs[None, :], known, 0.0)
        b = tl.load(local + (layer * 128 + inputs[:, None]) * 96 + 32 * tap + outputs[None, :])
        y = tl.dot(a, b, y)
    targets = out + (start + steps)[:, None] * stride + at + outputs[None, :]
    tl.store(targets, y * tl.sigmoid(logits)[None, :], wanted)


@triton.jit
def _segment(segments: Block, segment: Block) -> tuple[Block, Block, Block, Block, Block]:
    """Its clip's start and length, its place in the clip, its steps there, and which exist."""
    row = segments + 3 * segment
    start, count, place = tl.load(row), tl.load(row + 1).to(tl.int32), tl.load(row + 2).to(tl.int32)
    steps = place * _SEGMENT + tl.arange(0, _ROWS)
    return start, count, place, steps, (steps < tl.minimum(count, (place + 1) * _SEGMENT))[:, None]
