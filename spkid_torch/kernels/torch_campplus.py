"""CAM++'s layers in torch, for any device, and the layout that the fused versions share.

Clips lie end to end in time, with a few zero frames between them that stand for each one's own
padding. A step is two frames.
"""

from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad

from spkid_torch.frames import Frames, sent
from spkid_torch.parts import Part

BINS = 80
BLOCKS = (12, 1), (24, 2), (16, 2)
"""Each dense block's layers and dilation."""
GROWTH, BOTTLENECK = 32, 128
SEGMENT = 100
"""Steps that share a context."""
GAP = 2
"""Steps between clips: the reach of the widest convolution."""

_STEPS = {"cpu": 1536, "cuda": 24576}  # At once. A CPU's activations stay in its cache.
_HEAD_FRAMES, _HALO = {"cpu": 512, "cuda": 49152}, 10


class Product(NamedTuple):
    """A batch norm, a ReLU and a 1×1 convolution."""

    low: Tensor
    high: Tensor
    weight: Tensor
    bias: Tensor

    @classmethod
    def of(cls, rows: Tensor, bias: Tensor, dtype: torch.dtype) -> Self:
        parts = rows[:, 0], rows[:, 1], rows[:, 2:], bias
        return cls(*(each.to(dtype).contiguous() for each in parts))

    def __call__(self, x: Tensor) -> Tensor:
        return torch.addmm(self.bias, x.maximum(self.low).minimum(self.high), self.weight)


type Network = tuple[dict[str, Tensor], list[Product]]
"""The other layers' tensors, and the dense layers' and transitions' in the order of their use."""


class _Layout(NamedTuple):
    """Where clips lie among the packed steps."""

    steps: Tensor
    """`(steps, 1)`: 1 for a clip's step, and else 0."""
    segments: Tensor
    """`(steps,)`: each step's segment."""
    contexts: Tensor
    """`(segments, steps)`: gives each segment's mean plus its clip's."""
    means: Tensor
    """`(clips, steps)`: gives each clip's mean."""


def arranged(weights: Part, dtype: torch.dtype) -> Network:
    """The stored weights as the layers take them."""
    stored = dict(weights.named_buffers())
    w = {k: v.to(dtype) for k, v in stored.items() if not k.startswith(("dense", "transit"))}
    for name in "stem", "head", "skip":  # Time is an image's rows, and channels lie last.
        w[name] = w[name].permute(0, 1, 4, 3, 2).contiguous().permute(0, 1, 4, 2, 3)
    # The head's output has its channels within its bins, and a step takes five frames.
    w["tdnn"] = w["tdnn"][0].unflatten(1, (32, 10)).permute(3, 2, 1, 0).flatten(0, 2)
    products, at, biases = [], 0, iter(stored["dense_bias"])
    for n, (first, (count, _)) in enumerate(zip((128, 256, 512), BLOCKS, strict=True), 1):
        for width in range(first, first + count * GROWTH, GROWTH):
            products.append(Product.of(stored["dense"][at : at + width], next(biases), dtype))
            at += width
        products.append(Product.of(stored[f"transit{n}"], stored[f"transit{n}_bias"], dtype))
    return w, products


def steps_of(lengths: np.ndarray) -> np.ndarray:
    return -(-lengths // 2)


def runs(frames: Frames, most: int) -> list[tuple[int, int]]:
    """The bounds of runs of clips that take at most so many steps, gaps included."""
    bounds, total = [], most
    for clip, count in enumerate((steps_of(np.diff(frames.bounds)) + GAP).tolist()):
        if (total := total + count) > most:
            bounds.append(clip)
            total = count
    return list(pairwise([*bounds, len(frames)]))


def spaced(frames: Frames) -> tuple[np.ndarray, np.ndarray]:
    """With gaps after the clips: the step at which each starts, the end, and the frames' places."""
    lengths = np.diff(frames.bounds)
    starts = np.append(0, (steps_of(lengths) + GAP).cumsum())
    shifts = np.repeat((2 * starts - frames.bounds)[:-1], lengths)
    return starts, np.arange(len(shifts)) + shifts


def campplus(weights: Part, frames: Frames, dtype: torch.dtype) -> Tensor:
    network, most = weights.derived(arranged, weights, dtype), _STEPS[frames.device.type]
    return torch.cat([_packed(network, frames.slice(*run), dtype) for run in runs(frames, most)])


def exportable(weights: Part, frames: Tensor) -> tuple[Tensor, Tensor]:
    """One clip's moments and number of steps, in operations that ONNX has."""
    w, products = weights.derived(arranged, weights, torch.float32)
    x = _head(w, frames, torch.ones_like(frames[:, 0]))
    ones = torch.ones_like(x[::2, 0])
    segments = (ones.cumsum(0).long() - 1) // SEGMENT
    members, means = (segments == segments[::SEGMENT, None]).float(), ones[None] / ones.sum()
    layout = _Layout(ones[:, None], segments, members / members.sum(1, True) + means, means)
    return _body((w, products), x, layout), ones.sum(0, True)


def _packed(network: Network, frames: Frames, dtype: torch.dtype) -> Tensor:
    starts, places = spaced(frames)
    real = np.zeros(2 * _rounded(int(starts[-1])), bool)
    real[places] = True
    x = frames.values.new_zeros(len(real), BINS, dtype=dtype)
    x[sent(places, x.device)] = frames.values.to(dtype)
    layout = _laid_out(starts, real[::2], x.device, dtype)
    return _body(network, _tiled_head(network[0], x, sent(real, x.device)), layout)


def _tiled_head(w: dict[str, Tensor], x: Tensor, real: Tensor) -> Tensor:
    """Tiles of one size, so that oneDNN compiles each convolution once."""
    count, size = len(x), min(len(x), _HEAD_FRAMES[x.device.type])
    x, real = pad(x, (0, 0, _HALO, size + _HALO)), pad(real, (_HALO, size + _HALO))
    tiles = [slice(at, at + size + 2 * _HALO) for at in range(0, count, size)]
    return torch.cat([_head(w, x[tile], real[tile])[_HALO:-_HALO] for tile in tiles])[:count]


def _head(w: dict[str, Tensor], x: Tensor, real: Tensor) -> Tensor:
    """The front-end convolution module: `(frames, 80)` to `(frames, 320)`."""
    mask = real.to(x.dtype)[:, None]

    def conv(x: Tensor, name: str, n: int, stride: int = 1) -> Tensor:
        return conv2d(x, w[name][n], w[f"{name}_bias"][n], (1, stride), int(name != "skip"))

    def relu(x: Tensor) -> Tensor:
        return x.relu_().mul_(mask)

    x = conv(x[None, :, :, None].permute(0, 3, 1, 2), "stem", 0)
    x = relu(x.contiguous(memory_format=torch.channels_last))
    for block in range(4):
        first = block % 2 == 0
        inner = conv(relu(conv(x, "head", 2 * block, 1 + first)), "head", 2 * block + 1)
        x = relu(inner.add_(conv(x, "skip", block // 2, 2) if first else x))
    return relu(conv(x, "head", 8, 2)).permute(0, 2, 3, 1).reshape(-1, 320)


def _body(network: Network, x: Tensor, layout: _Layout) -> Tensor:
    """The densely connected TDNN with context-aware masks, and its moments `(clips, 2, 512)`."""
    w, products = network[0], iter(network[1])
    padded = pad(x, (0, 0, 2, 2))
    windows = torch.cat([padded[tap : tap - 4 or None : 2] for tap in range(5)], 1)
    x, layer = torch.addmm(w["tdnn_bias"][0], windows, w["tdnn"]).relu_(), 0
    for count, reach in BLOCKS:
        for _ in range(count):
            h = next(products)(x).relu_().mul_(layout.steps)
            context = torch.addmm(w["gate1_bias"][layer], layout.contexts @ h, w["gate1"][layer])
            gate = torch.addmm(w["gate2_bias"][layer], context.relu_(), w["gate2"][layer])
            before, y, after = pad(h @ w["local"][layer], (0, 0, reach, reach)).split(GROWTH, 1)
            y = before[: -2 * reach] + y[reach:-reach] + after[2 * reach :]
            x = torch.cat([x, y * gate.sigmoid_().index_select(0, layout.segments)], 1)
            layer += 1
        x = next(products)(x)
    x = x.relu_().float()
    return torch.stack([layout.means @ x, layout.means @ x.square()], 1)


def _rounded(count: int) -> int:
    """Few sizes, since oneDNN compiles each product anew for each."""
    unit = max(1 << count.bit_length() >> 2, 4)
    return -(-count // unit) * unit


def _laid_out(
    starts: np.ndarray, real: np.ndarray, device: torch.device, dtype: torch.dtype
) -> _Layout:
    steps, segments, segment = np.diff(starts) - GAP, np.zeros(len(real), int), 0
    means = np.zeros((len(steps), len(real)), np.float32)
    contexts = np.zeros((_rounded(int((-(-steps // SEGMENT)).sum()) + 15), len(real)), np.float32)
    for row, start, count in zip(means, starts[:-1], steps, strict=True):
        row[start : start + count] = 1 / count
        for first in range(start, start + count, SEGMENT):
            own = slice(first, min(first + SEGMENT, start + count))
            contexts[segment], segments[own] = row, segment
            contexts[segment, own] += 1 / (own.stop - own.start)
            segment += 1
    layout = _Layout(*(sent(each, device) for each in (real[:, None], segments, contexts, means)))
    return layout._replace(contexts=layout.contexts.to(dtype), steps=layout.steps.to(dtype))
