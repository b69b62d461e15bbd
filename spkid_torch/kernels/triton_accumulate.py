"""`accumulate` fused in Triton.

Products run on the tensor cores as three TF32 products, which together round like float32.
"""

from typing import TypeAlias

import torch
import triton
import triton.language as tl
from torch import Tensor

from spkid_torch.kernels.form import Form

_CHUNK = tl.constexpr(32)
"""The terms of a frame that enter one product."""

LOWEST = tl.constexpr(-3e38)
"""Where a running maximum starts. It is finite, so that a bias of -inf gives no NaN."""

_VARYING = ["starts", "lengths", "speakers", "size", "tiles"]
"""Arguments whose value or alignment is not worth compiling again for."""

Block: TypeAlias = tl.tensor  # noqa: UP040  Triton reads annotations, and wants a class.


def accumulate(
    values: Tensor,
    starts: Tensor,
    lengths: Tensor,
    speakers: Tensor,
    longest: int,
    form: Form,
    order: int,
) -> tuple[Tensor, Tensor]:
    count, size, dim = len(starts), form.bias.shape[1], values.shape[1]
    constants = {"DIM": dim, "TERMS": form.weights.shape[-1], "SOFT": form.soft}
    constants |= {"ROWS": 16 if size <= 16 else 64, "FRAMES": 32}
    tiles, columns = triton.cdiv(longest, constants["FRAMES"]), 32 if dim <= 32 else 64
    totals = values.new_zeros(count, tiles)
    alignment = values.new_empty(count, tiles * constants["FRAMES"], 2) if order else None
    moments = values.new_empty(count, size if order else 0, 1 + order * dim)
    # Rows of weights are padded so that they load as vectors.
    weights = torch.nn.functional.pad(form.weights, (0, -form.weights.shape[-1] % _CHUNK.value))
    operands = values, form.origin, form.shared, weights, form.bias, starts, lengths, speakers
    common = *(each.contiguous() for each in operands), alignment, size, tiles
    with torch.cuda.device_of(values):
        _align[count, tiles](*common, totals, **constants, num_stages=2)
        if order:
            grid = count, triton.cdiv(size, constants["ROWS"]), triton.cdiv(dim, columns)
            _moments[grid](*common, moments, order, columns, **constants, num_stages=2)
    return totals.sum(1), moments


@triton.jit(do_not_specialize=_VARYING)
def _align(
    values: Block,
    origin: Block,
    shared: Block,
    weights: Block,
    bias: Block,
    starts: Block,
    lengths: Block,
    speakers: Block,
    alignment: Block,
    size: Block,
    tiles: Block,
    totals: Block,
    DIM: tl.constexpr,
    TERMS: tl.constexpr,
    SOFT: tl.constexpr,
    ROWS: tl.constexpr,
    FRAMES: tl.constexpr,
) -> None:
    """A tile of a run against its speaker, a block of components at a time.

    Leaves in `alignment` each frame's best component or, if `SOFT`, its best score and the sum
    of its components' likelihoods relative to that.
    """
    run, tile = tl.program_id(0).to(tl.int64), tl.program_id(1)
    length = tl.load(lengths + run).to(tl.int32)
    if tile * FRAMES >= length:
        return
    positions = tile * FRAMES + tl.arange(0, FRAMES)
    frames = values + (tl.load(starts + run) + tl.minimum(positions, length - 1)) * DIM
    speaker = tl.load(speakers + run).to(tl.int64)

    best = tl.full((FRAMES,), LOWEST, tl.float32)
    mass = tl.zeros((FRAMES,), tl.float32)
    winner = tl.zeros((FRAMES,), tl.int32)
    first = 0
    while first < size:
        components = first + tl.arange(0, ROWS)
        rows = speaker * size + tl.minimum(components, size - 1)
        scores = _product(frames, origin, weights, bias, rows, DIM, TERMS)
        scores = tl.where(components[:, None] < size, scores, -float("inf"))
        top = tl.maximum(best, tl.max(scores, 0))
        if SOFT:
            mass = mass * tl.exp(best - top) + tl.sum(tl.exp(scores - top[None, :]), 0)
        else:
            leader = tl.min(tl.where(scores == top[None, :], components[:, None], size), 0)
            winner = tl.where(top > best, leader, winner)
        best = top
        first += ROWS

    if alignment is not None:
        slots = alignment + 2 * (run * tiles * FRAMES + positions)
        if SOFT:
            tl.store(slots, best)
            tl.store(slots + 1, mass)
        else:
            tl.store(slots, winner.to(tl.float32))
    if SOFT:
        best += tl.log(mass)
    best += shared_score(frames, origin, shared, DIM)
    tl.store(totals + run * tiles + tile, tl.sum(tl.where(positions < length, best, 0.0)))


@triton.jit(do_not_specialize=_VARYING)
def _moments(
    values: Block,
    origin: Block,
    shared: Block,
    weights: Block,
    bias: Block,
    starts: Block,
    lengths: Block,
    speakers: Block,
    alignment: Block,
    size: Block,
    tiles: Block,
    moments: Block,
    ORDER: tl.constexpr,
    COLUMNS: tl.constexpr,
    DIM: tl.constexpr,
    TERMS: tl.constexpr,
    SOFT: tl.constexpr,
    ROWS: tl.constexpr,
    FRAMES: tl.constexpr,
) -> None:
    """A block of a run's moments, summed in registers as shares times frames: no atomics."""
    run = tl.program_id(0).to(tl.int64)
    components = tl.program_id(1) * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(2) * COLUMNS + tl.arange(0, COLUMNS)
    start, length = tl.load(starts + run), tl.load(lengths + run).to(tl.int32)
    rows = tl.load(speakers + run).to(tl.int64) * size + tl.minimum(components, size - 1)

    counts = tl.zeros((ROWS,), tl.float32)
    sums = tl.zeros((ROWS, COLUMNS), tl.float32)
    squares = tl.zeros((ROWS, COLUMNS), tl.float32)
    first = 0
    while first < length:
        positions = first + tl.arange(0, FRAMES)
        frames = values + (start + tl.minimum(positions, length - 1)) * DIM
        slots = alignment + 2 * (run * tiles * FRAMES + positions[None, :])
        if SOFT:
            scores = _product(frames, origin, weights, bias, rows, DIM, TERMS)
            shares = tl.exp(scores - tl.load(slots)) / tl.load(slots + 1)
        else:
            shares = (components[:, None] == tl.load(slots).to(tl.int32)).to(tl.float32)
        shares = tl.where(positions[None, :] < length, shares, 0.0)
        x = _centred(frames, origin, columns, columns < DIM)
        counts += tl.sum(shares, 1)
        sums += tl.dot(shares, x, input_precision="tf32x3")
        if ORDER == 2:
            squares += tl.dot(shares, x * x, input_precision="tf32x3")
        first += FRAMES

    cells = moments + (run * size + components) * (1 + ORDER * DIM)
    wanted = (components[:, None] < size) & (columns[None, :] < DIM)
    if tl.program_id(2) == 0:
        tl.store(cells, counts, components < size)
    tl.store(cells[:, None] + 1 + columns[None, :], sums, wanted)
    if ORDER == 2:
        tl.store(cells[:, None] + 1 + DIM + columns[None, :], squares, wanted)


@triton.jit
def _product(
    frames: Block,
    origin: Block,
    weights: Block,
    bias: Block,
    rows: Block,
    DIM: tl.constexpr,
    TERMS: tl.constexpr,
) -> Block:
    """`(rows, frames)`: components' scores without the shared part."""
    starts = weights + rows * ((TERMS + _CHUNK - 1) // _CHUNK * _CHUNK)
    scores = tl.zeros((rows.shape[0], frames.shape[0]), tl.float32)
    for first in range(0, TERMS, _CHUNK):
        columns = first + tl.arange(0, _CHUNK)
        # This is `input_precision="tf32x3"` written out. Triton's own waits after each product.
        weights_high, weights_low = _split(tl.load(starts[:, None] + columns[None, :]))
        terms_high, terms_low = _split(tl.trans(terms_of(frames, origin, columns, DIM, TERMS)))
        scores = tl.dot(weights_low, terms_high, scores, input_precision="tf32")
        scores = tl.dot(weights_high, terms_low, scores, input_precision="tf32")
        scores = tl.dot(weights_high, terms_high, scores, input_precision="tf32")
    return scores + tl.load(bias + rows)[:, None]


@triton.jit
def terms_of(
    frames: Block, origin: Block, columns: Block, DIM: tl.constexpr, TERMS: tl.constexpr
) -> Block:
    """`(frames, columns)` of `[x, x²]`, and 0 past the last term."""
    x = _centred(frames, origin, tl.where(columns < DIM, columns, columns - DIM), columns < TERMS)
    return tl.where(columns[None, :] < DIM, x, x * x)


@triton.jit
def _split(numbers: Block) -> tuple[Block, Block]:
    """The nearest TF32 numbers, which lack float32's last 13 bits, and what they leave over."""
    high = ((numbers.to(tl.int32, bitcast=True) + 0x1000) & -0x2000).to(tl.float32, bitcast=True)
    return high, numbers - high


@triton.jit
def shared_score(frames: Block, origin: Block, shared: Block, DIM: tl.constexpr) -> Block:
    """`(frames,)`: `shared · x²`."""
    total = tl.zeros((frames.shape[0],), tl.float32)
    for first in range(0, DIM, _CHUNK):
        columns = first + tl.arange(0, _CHUNK)
        x = _centred(frames, origin, columns, columns < DIM)
        total += tl.sum(x * x * tl.load(shared + columns, columns < DIM, 0.0)[None, :], 1)
    return total


@triton.jit
def _centred(frames: Block, origin: Block, columns: Block, wanted: Block) -> Block:
    """`(frames, columns)`: `x`, and 0 in the columns that are not `wanted`."""
    values = tl.load(frames[:, None] + columns[None, :], wanted[None, :], 0.0)
    return values - tl.load(origin + columns, wanted, 0.0)[None, :]
