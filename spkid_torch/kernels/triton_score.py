"""`score` fused in Triton.

Each number is scaled and split into two float16. Three products of those round like float32, at
twice the rate of TF32. A rough score takes the first product alone.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from spkid_torch.kernels.form import FLOAT16_PEAK, Form
from spkid_torch.kernels.triton_accumulate import LOWEST, Block, shared_score, terms_of

_FRAMES_AT_ONCE = 1 << 20
_PEAK = tl.constexpr(FLOAT16_PEAK)


def score(values: Tensor, offsets: Tensor, form: Form, rough: bool) -> Tensor:
    (speakers, size), (weights, balance) = form.bias.shape, form.halves
    totals = values.new_zeros(len(offsets) - 1, speakers, dtype=torch.float64)
    shape = {"TERMS": form.weights.shape[-1], "WIDTH": weights.shape[-1]}
    tiling = _tiling(form, rough, values.device)
    origin, shared, bias = (each.contiguous() for each in (form.origin, form.shared, form.bias))
    for first in range(0, len(values), _FRAMES_AT_ONCE):
        part, span = values[first : first + _FRAMES_AT_ONCE], tiling["FRAMES"]
        count, tiles = len(part), triton.cdiv(len(part), span)
        terms = weights.new_empty(tiles * span, 2, shape["WIDTH"])
        scales = values.new_empty(2, tiles * span)
        edges = torch.arange(first, first + tiles * span + 1, span, device=values.device)
        utterances = torch.searchsorted(offsets, edges.clamp_max_(len(values) - 1), right=True)
        with torch.cuda.device_of(values):
            _expand[(tiles * span // 32,)](
                part, origin, shared, balance, terms, *scales, count, len(origin), **shape
            )
            _score[tiles, triton.cdiv(speakers, tiling["ROWS"])](
                *(terms, *scales, weights, bias, offsets - first, utterances, totals, speakers),
                *(size, shape["WIDTH"], form.soft, rough),
                **tiling,
            )
    return totals


def _tiling(form: Form, rough: bool, device: torch.device) -> dict[str, int]:
    """The largest tiles that fit the registers and the shared memory.

    Hopper has 227 KB of that, enough to keep 96 terms a frame. Other cards have as little as 99.
    """
    width, rows = form.halves.weights.shape[-1], 64 if len(form.bias) <= 64 else 128
    resident = _is_hopper(device) and width <= 96 * (1 + rough)
    return {
        "ROWS": rows,
        "FRAMES": 64 if form.soft else 128,
        "CHUNK": 16 if width % 32 else 32,
        "RESIDENT": resident,
        "num_warps": rows // 16,
        "num_stages": 3,
    }


def _is_hopper(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] == 9


@triton.jit(do_not_specialize=["count"])
def _expand(
    values: Block,
    origin: Block,
    shared: Block,
    balance: Block,
    terms: Block,
    steps: Block,
    common: Block,
    count: Block,
    DIM: tl.constexpr,
    TERMS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """32 frames' balanced terms as `(high + low) * steps`, and their shared score."""
    rows = tl.program_id(0).to(tl.int64) * 32 + tl.arange(0, 32)
    frames, peaks = values + tl.minimum(rows, count - 1) * DIM, tl.full((32,), 1e-20, tl.float32)
    for first in range(0, WIDTH, 16):
        columns = first + tl.arange(0, 16)
        x = terms_of(frames, origin, columns, DIM, TERMS) * tl.load(balance + columns)[None, :]
        peaks = tl.maximum(peaks, tl.max(tl.abs(x), 1))
    for first in range(0, WIDTH, 16):
        columns = first + tl.arange(0, 16)
        x = terms_of(frames, origin, columns, DIM, TERMS) * tl.load(balance + columns)[None, :]
        x = x / peaks[:, None] * _PEAK
        high, targets = x.to(tl.float16), terms + rows[:, None] * (2 * WIDTH) + columns[None, :]
        tl.store(targets, high)
        tl.store(targets + WIDTH, (x - high.to(tl.float32)).to(tl.float16))
    tl.store(steps + rows, peaks / _PEAK)
    tl.store(common + rows, shared_score(frames, origin, shared, DIM))


@triton.jit(do_not_specialize=["speakers"])
def _score(
    terms: Block,
    steps: Block,
    common: Block,
    weights: Block,
    bias: Block,
    offsets: Block,
    utterances: Block,
    totals: Block,
    speakers: Block,
    SIZE: tl.constexpr,
    WIDTH: tl.constexpr,
    SOFT: tl.constexpr,
    ROUGH: tl.constexpr,
    ROWS: tl.constexpr,
    FRAMES: tl.constexpr,
    CHUNK: tl.constexpr,
    RESIDENT: tl.constexpr,
) -> None:
    """A tile of frames against a block of speakers, one component of each at a time.

    Reducing over components is then element by element, and no size needs padding. Tiles ignore
    where utterances end, so short ones fill them as well as long ones. `RESIDENT` unrolls the
    product, which lets the compiler keep the frames' terms in shared memory.
    """
    tile, positions = tl.program_id(0).to(tl.int64), tl.arange(0, FRAMES)
    frames = tile * FRAMES + positions
    block = tl.program_id(1).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    firsts, columns = tl.minimum(block, speakers - 1) * SIZE, tl.arange(0, CHUNK)
    right = terms + frames[None, :] * (2 * WIDTH) + columns[:, None]
    step = tl.load(steps + frames)[None, :]

    best = tl.full((ROWS, FRAMES), LOWEST, tl.float32)
    mass = tl.zeros((ROWS, FRAMES), tl.float32)
    for component in range(SIZE):
        left = weights + (firsts + component)[:, None] * (2 * WIDTH) + columns[None, :]
        scores = tl.zeros((ROWS, FRAMES), tl.float32)
        if RESIDENT:
            for first in tl.static_range(0, WIDTH, CHUNK):
                scores = _add_chunk(scores, left + first, right + first, WIDTH, ROUGH)
        else:
            for first in range(0, WIDTH, CHUNK):
                scores = _add_chunk(scores, left + first, right + first, WIDTH, ROUGH)
        scores = scores * step + tl.load(bias + firsts + component)[:, None]
        if SOFT:
            ratio = tl.exp(-tl.abs(scores - best))
            mass = tl.where(scores > best, mass * ratio + 1, mass + ratio)
        best = tl.maximum(best, scores)
    if SOFT:
        best += tl.log(mass)
    best += tl.load(common + frames)[None, :]

    # An address gets one addition a tile, and only the tiles of one utterance can meet there.
    utterance, last = tl.load(utterances + tile) - 1, tl.load(utterances + tile + 1)
    while utterance < last:
        start = tl.maximum(tl.load(offsets + utterance) - tile * FRAMES, 0).to(tl.int32)
        end = tl.minimum(tl.load(offsets + utterance + 1) - tile * FRAMES, FRAMES).to(tl.int32)
        inside = (positions >= start) & (positions < end)
        total = tl.sum(tl.where(inside[None, :], best, 0.0), 1).to(tl.float64)
        tl.atomic_add(totals + utterance * speakers + block, total, block < speakers, sem="relaxed")
        utterance += 1


@triton.jit
def _add_chunk(
    scores: Block, left: Block, right: Block, WIDTH: tl.constexpr, ROUGH: tl.constexpr
) -> Block:
    weights, terms = tl.load(left), tl.load(right)
    if not ROUGH:
        scores = tl.dot(tl.load(left + WIDTH), terms, scores)
        scores = tl.dot(weights, tl.load(right + WIDTH), scores)
    return tl.dot(weights, terms, scores)
