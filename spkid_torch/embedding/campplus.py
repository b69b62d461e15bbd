"""CAM++ (Wang, Zheng, Chen, Cheng and Chen, arXiv 2303.00332), for inference on packed clips.

Clips lie end to end in time, with a few zero frames between them that stand for each one's own
padding. Every batch norm is folded into a neighbouring product.
"""

from collections.abc import Iterator, Mapping
from itertools import accumulate, pairwise
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad

from spkid_torch import kernels
from spkid_torch import weights as published
from spkid_torch.calibration import Calibrator, Fitted
from spkid_torch.devices import no_autocast, quickest_type
from spkid_torch.embedding.encoder import Encoder
from spkid_torch.errors import require
from spkid_torch.frames import Frames, sent
from spkid_torch.parts import Part

BINS, LENGTH = 80, 192

_BLOCKS = (12, 1), (24, 2), (16, 2)  # Each dense block's layers and dilation.
_GROWTH, _BOTTLENECK = 32, 128
_SEGMENT = 100  # Steps that share a context. A step is two frames.
_GAP = 2  # Steps between clips: the reach of the widest convolution.
_STEPS = {"cpu": 1536, "cuda": 24576}  # At once. A CPU's activations stay in its cache.
_FUSED_STEPS, _WORK_A_FRAME = 640, 5_400_000
_HEAD_FRAMES, _HALO = {"cpu": 512, "cuda": 49152}, 10


class Folded(Part, name="campplus weights"):
    """The checkpoint's numbers, with like layers stacked."""

    def __init__(self, **tensors: Tensor) -> None:
        super().__init__()
        self.register_buffers(**tensors)

    def arguments(self) -> dict[str, Tensor]:
        return dict(self.named_buffers())

    @classmethod
    def of(cls, state: Mapping[str, Tensor]) -> Self:
        """From the makers' state dict."""

        def affine(name: str) -> tuple[Tensor, Tensor]:
            scale = state.get(f"{name}.weight", 1) * (state[f"{name}.running_var"] + 1e-5).rsqrt()
            return scale, state.get(f"{name}.bias", 0) - scale * state[f"{name}.running_mean"]

        def then_norm(layer: str, norm: str) -> tuple[Tensor, Tensor]:
            scale, shift = affine(norm)
            return (state[f"{layer}.weight"].movedim(0, -1) * scale).movedim(-1, 0), shift

        def after_relu(norm: str, weight: Tensor, bias: Tensor | float) -> tuple[Tensor, Tensor]:
            """`relu(a x + b)` is `a clamp(x) + b`: rows of bounds and weights, and the bias."""
            a, b = affine(f"{norm}.batchnorm")
            knee, far = (-b / a).nan_to_num(0).clamp(-1e30, 1e30), torch.full_like(a, 1e30)
            bounds = torch.stack([knee.where(a > 0, -far), knee.where(a < 0, far)], 1)
            weight = weight.squeeze(2).T
            return torch.cat([bounds, a[:, None] * weight], 1), bias + b.where(
                a != 0, b.relu()
            ) @ weight

        out, blocks = {}, [f"head.layer{i}.{j}" for i in (1, 2) for j in (0, 1)]
        pairs = [*((name, n) for name in blocks for n in (1, 2)), ("head", 2)]
        groups = {"stem": [then_norm("head.conv1", "head.bn1")]}
        groups["head"] = [then_norm(f"{name}.conv{n}", f"{name}.bn{n}") for name, n in pairs]
        groups["skip"] = [then_norm(f"{n}.shortcut.0", f"{n}.shortcut.1") for n in blocks[::2]]
        groups["tdnn"] = [then_norm("xvector.tdnn.linear", "xvector.tdnn.nonlinear.batchnorm")]
        groups["last"] = [then_norm("xvector.dense.linear", "xvector.dense.nonlinear.batchnorm")]
        layers = [
            f"xvector.block{block}.tdnnd{layer}"
            for block, (count, _) in enumerate(_BLOCKS, 1)
            for layer in range(1, count + 1)
        ]
        for n in 1, 2:
            names = [f"{layer}.cam_layer.linear{n}" for layer in layers]
            groups[f"gate{n}"] = [
                (state[f"{x}.weight"].squeeze(2).T, state[f"{x}.bias"]) for x in names
            ]
        for name, group in groups.items():
            out[name], out[f"{name}_bias"] = map(torch.stack, zip(*group, strict=True))
        rows, biases = zip(
            *(
                after_relu(
                    f"{x}.nonlinear1", *then_norm(f"{x}.linear1", f"{x}.nonlinear2.batchnorm")
                )
                for x in layers
            ),
            strict=True,
        )
        out["dense"], out["dense_bias"] = torch.cat(rows), torch.stack(biases)
        local = torch.stack([state[f"{x}.cam_layer.linear_local.weight"] for x in layers])
        out["local"] = local.permute(0, 2, 3, 1).flatten(2)
        for n in 1, 2, 3:
            name = f"xvector.transit{n}"
            weight, bias = state[f"{name}.linear.weight"], torch.zeros(())
            if n == 3:
                weight, bias = then_norm(f"{name}.linear", "xvector.out_nonlinear.batchnorm")
            out[f"transit{n}"], out[f"transit{n}_bias"] = after_relu(
                f"{name}.nonlinear", weight, bias
            )
        return cls(**{name: each.float().contiguous() for name, each in out.items()})


class _Product(NamedTuple):
    """A batch norm, a ReLU and a 1×1 convolution."""

    low: Tensor
    high: Tensor
    weight: Tensor
    bias: Tensor

    @classmethod
    def of(cls, rows: Tensor, bias: Tensor, kind: torch.dtype) -> Self:
        return cls(
            *(each.to(kind).contiguous() for each in (rows[:, 0], rows[:, 1], rows[:, 2:], bias))
        )

    def __call__(self, x: Tensor) -> Tensor:
        return torch.addmm(self.bias, x.maximum(self.low).minimum(self.high), self.weight)


class _Layout(NamedTuple):
    """Where clips lie among the packed steps."""

    frames: Tensor
    """`(2 steps,)`, bool: which frames are a clip's."""
    steps: Tensor
    """`(steps, 1)`: 1 for a clip's step, and else 0."""
    segments: Tensor
    """`(steps,)`: each step's segment."""
    contexts: Tensor
    """`(segments, steps)`: gives each segment's mean plus its clip's."""
    means: Tensor
    """`(clips, steps)`: gives each clip's mean."""


class CAMPlusPlus(Encoder, name="campplus"):
    """Takes Kaldi's 80 log filter banks, and subtracts each clip's mean."""

    longest = 450

    def __init__(self, weights: Folded | None = None) -> None:
        """By default with 3D-Speaker's weights, which are downloaded if need be."""
        super().__init__()
        self.weights = weights or Folded.of(torch.load(published.path(), "cpu", weights_only=True))

    @classmethod
    def calibrator(cls) -> Calibrator:
        return Fitted.shipped("campplus")

    @no_autocast()
    def forward(self, frames: Frames, kind: torch.dtype | None = None) -> Tensor:
        """`kind` is the type to multiply in: by default bfloat16, where that is quicker."""
        kind, device = kind or quickest_type(frames.device), frames.device
        require(frames.dim == BINS, f"features.dim={frames.dim}: CAM++ takes features=fbank")
        frames = frames.centred()
        steps = -(-np.diff(frames.bounds) // 2)
        kernel = kernels.backend(device, len(frames.values) * _WORK_A_FRAME)
        if kind == torch.bfloat16 and hasattr(kernel, "campplus"):
            most = min(
                _FUSED_STEPS, int(steps.sum() / torch.get_num_threads() * 1.1) + _GAP * len(steps)
            )
            groups = np.array(list(pairwise(_groups(steps + _GAP, most))))
            most = max(most, int(steps.max()) + _GAP)
            moments = kernel.campplus(
                self.derived(self._paired), frames.values, frames.bounds, groups, most
            )
        else:
            runs = pairwise(_groups(steps + _GAP, _STEPS[device.type]))
            moments = torch.cat([self._moments(frames.slice(*run), kind) for run in runs])
        return self.pooled(moments, sent(steps, device))

    def _moments(self, frames: Frames, kind: torch.dtype) -> Tensor:
        w, products = self.typed(kind)
        places, layout = _laid_out(np.diff(frames.bounds), frames.device, kind)
        x = frames.values.new_zeros(len(layout.frames), BINS, dtype=kind)
        x[places] = frames.values.to(kind)
        x = self.body(self._tiled_head(w, x, layout.frames), w, products, layout).float()
        return torch.stack([layout.means @ x, layout.means @ x.square()], 1)

    def plain(self, frames: Tensor) -> Tensor:
        w, products = self.typed(torch.float32)
        x = self.head(w, frames - frames.mean(0), torch.ones_like(frames[:, 0]))
        ones = torch.ones_like(x[::2, 0])
        segments = (ones.cumsum(0).long() - 1) // _SEGMENT
        members = (segments == segments[::_SEGMENT, None]).float()
        means = ones[None] / ones.sum()
        layout = _Layout(
            ones, ones[:, None], segments, members / members.sum(1, True) + means, means
        )
        x = self.body(x, w, products, layout)
        return self.pooled(torch.stack([means @ x, means @ x.square()], 1), ones.sum(0, True))

    def typed(self, kind: torch.dtype) -> tuple[dict[str, Tensor], list[_Product]]:
        """The weights as `head` and `body` take them."""

        def arranged() -> tuple[dict[str, Tensor], list[_Product]]:
            w = {name: each.to(kind) for name, each in self.weights.named_buffers()}
            for name in "stem", "head", "skip":  # Time is an image's rows, and channels lie last.
                w[name] = w[name].permute(0, 1, 4, 3, 2).contiguous().permute(0, 1, 4, 2, 3)
            # The head's output has its channels within its bins, and a step takes five frames.
            w["tdnn"] = w["tdnn"][0].unflatten(1, (32, 10)).permute(3, 2, 1, 0).flatten(0, 2)
            dense, biases = self.weights.get_buffer("dense"), self.weights.get_buffer("dense_bias")
            products, at, layer = [], 0, 0
            for n, (first, (count, _)) in enumerate(zip((128, 256, 512), _BLOCKS, strict=True), 1):
                for width in range(first, first + count * _GROWTH, _GROWTH):
                    products.append(_Product.of(dense[at : at + width], biases[layer], kind))
                    at, layer = at + width, layer + 1
                rows, bias = (self.weights.get_buffer(f"transit{n}{end}") for end in ("", "_bias"))
                products.append(_Product.of(rows, bias, kind))
            return {k: v for k, v in w.items() if not k.startswith(("dense", "transit"))}, products

        arranged.__name__ = str(kind)
        return self.derived(arranged)

    def _paired(self) -> list[Tensor]:
        """The weights as `numba_campplus.Weights` lists them."""

        def pairs(matrix: Tensor) -> Tensor:
            return matrix.bfloat16().contiguous().view(torch.float32)

        def taps(name: str) -> Tensor:
            return w[name].permute(0, 1, 3, 4, 2).flatten(2)

        w, products = self.typed(torch.float32)
        vars(self)["_derived"].pop(str(torch.float32))
        head_bias = w["head_bias"].clone()
        head_bias[[1, 5]] += w["skip_bias"]
        return [
            *(pairs(taps("stem")[0].repeat_interleave(2, 1)), w["stem_bias"][0]),
            *(pairs(taps("head")), head_bias, pairs(taps("skip"))),
            *(pairs(w["tdnn"].T), w["tdnn_bias"][0]),
            torch.cat([pairs(each.weight.T).flatten() for each in products]),
            torch.cat([torch.stack([each.low, each.high], 1) for each in products]),
            torch.cat([each.bias for each in products]),
            pairs(w["local"].unflatten(2, (3, _GROWTH)).permute(0, 3, 2, 1).flatten(2)),
            *(w["gate1"], w["gate1_bias"], pad(w["gate2"], (0, 32)), pad(w["gate2_bias"], (0, 32))),
        ]

    def _tiled_head(self, w: dict[str, Tensor], x: Tensor, real: Tensor) -> Tensor:
        """Tiles of one size, so that oneDNN compiles each convolution once."""
        size = min(len(x), _HEAD_FRAMES[x.device.type])
        x, real = (
            torch.cat(
                [t.new_zeros(_HALO, *t.shape[1:]), t, t.new_zeros(size + _HALO, *t.shape[1:])]
            )
            for t in (x, real)
        )
        starts = range(0, len(x) - size - 2 * _HALO, size)
        tiles = (self.head(w, *(t[at : at + size + 2 * _HALO] for t in (x, real))) for at in starts)
        return torch.cat([tile[_HALO:-_HALO] for tile in tiles])[: len(x) - size - 2 * _HALO]

    @staticmethod
    def head(w: dict[str, Tensor], x: Tensor, real: Tensor) -> Tensor:
        """The front-end convolution module: `(frames, 80)` to `(frames, 320)`."""
        mask = real.to(x.dtype)[:, None]

        def conv(x: Tensor, name: str, n: int, stride: int = 1) -> Tensor:
            return conv2d(x, w[name][n], w[f"{name}_bias"][n], (1, stride), int(name != "skip"))

        def relu(x: Tensor) -> Tensor:
            return x.relu_().mul_(mask)

        x = relu(
            conv(x[None, :, :, None].permute(0, 3, 1, 2), "stem", 0).contiguous(
                memory_format=torch.channels_last
            )
        )
        for block in range(4):
            first = block % 2 == 0
            inner = conv(relu(conv(x, "head", 2 * block, 1 + first)), "head", 2 * block + 1)
            x = relu(inner.add_(conv(x, "skip", block // 2, 2) if first else x))
        return relu(conv(x, "head", 8, 2)).permute(0, 2, 3, 1).reshape(-1, 320)

    @staticmethod
    def body(x: Tensor, w: dict[str, Tensor], products: list[_Product], layout: _Layout) -> Tensor:
        """The densely connected TDNN with context-aware masks: to `(steps, 512)`."""
        padded = pad(x, (0, 0, 2, 2))
        windows = torch.cat([padded[tap : tap - 4 or None : 2] for tap in range(5)], 1)
        x, layer = torch.addmm(w["tdnn_bias"][0], windows, w["tdnn"]).relu_(), 0
        remaining = iter(products)
        for count, reach in _BLOCKS:
            for _ in range(count):
                h = next(remaining)(x).relu_().mul_(layout.steps)
                context = torch.addmm(
                    w["gate1_bias"][layer], layout.contexts @ h, w["gate1"][layer]
                )
                gate = torch.addmm(w["gate2_bias"][layer], context.relu_(), w["gate2"][layer])
                before, y, after = pad(h @ w["local"][layer], (0, 0, reach, reach)).split(
                    _GROWTH, 1
                )
                y = before[: -2 * reach] + y[reach:-reach] + after[2 * reach :]
                x = torch.cat([x, y * gate.sigmoid_().index_select(0, layout.segments)], 1)
                layer += 1
            x = next(remaining)(x)
        return x.relu_()

    def pooled(self, moments: Tensor, steps: Tensor) -> Tensor:
        (means, squares), counts = moments.unbind(1), steps.unsqueeze(1)
        variances = (squares - means.square()).clamp_min(0) * counts / (counts - 1).clamp_min(1)
        weight, bias = (self.weights.get_buffer(name)[0] for name in ("last", "last_bias"))
        return torch.addmm(bias, torch.cat([means, variances.sqrt()], 1), weight.squeeze(2).T)


def _groups(steps: np.ndarray, most: int) -> Iterator[int]:
    """The bounds of runs of clips that take at most so many steps."""
    total = most
    for clip, count in enumerate(steps.tolist()):
        if (total := total + count) > most:
            yield clip
            total = count
    yield len(steps)


def _rounded(count: int) -> int:
    """Few sizes, since oneDNN compiles each product anew for each."""
    unit = max(1 << count.bit_length() >> 2, 4)
    return -(-count // unit) * unit


def _laid_out(
    lengths: np.ndarray, device: torch.device, kind: torch.dtype
) -> tuple[Tensor, _Layout]:
    """The places of the clips' frames, and the rest of their layout."""
    steps = -(-lengths // 2)
    *starts, total = accumulate((steps + _GAP).tolist(), initial=0)
    total, counts = _rounded(total), -(-steps // _SEGMENT)
    places = np.concatenate(
        [2 * start + np.arange(n) for start, n in zip(starts, lengths, strict=True)]
    )
    frames, segments = np.zeros(2 * total, bool), np.zeros(total, int)
    means = np.zeros((len(steps), total), np.float32)
    contexts, segment = np.zeros((_rounded(int(counts.sum()) + 15), total), np.float32), 0
    frames[places] = True
    for row, start, count in zip(means, starts, steps, strict=True):
        row[start : start + count] = 1 / count
        for first in range(start, start + count, _SEGMENT):
            own = slice(first, min(first + _SEGMENT, start + count))
            contexts[segment], segments[own] = row, segment
            contexts[segment, own] += 1 / (own.stop - own.start)
            segment += 1
    layout = _Layout(
        *(sent(each, device) for each in (frames, frames[::2, None], segments, contexts, means))
    )
    return sent(places, device), layout._replace(
        contexts=layout.contexts.to(kind), steps=layout.steps.to(kind)
    )
