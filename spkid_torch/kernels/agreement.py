"""Seeded problems of any shape, on which one back end is compared with another."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from spkid_torch import kernels
from spkid_torch.frames import Frames, offsets_of
from spkid_torch.kernels import torch_campplus
from spkid_torch.kernels.torch_campplus import BINS
from spkid_torch.parts import Part

TOLERANCE = 1e-4
BFLOAT16_TOLERANCE = 3e-2


class Problem(NamedTuple):
    frames: Frames
    form: kernels.Form
    speakers: Tensor
    """`(utterances, 2)`: whom each utterance is aligned to."""
    weights: Tensor
    """What each alignment counts for. Some count for nothing."""

    def results(self, backend: str) -> list[Tensor]:
        """All scores, the chosen speakers' scores, and the four statistics."""
        frames, form, speakers, weights = self
        with kernels.use(backend):
            sums = kernels.score(frames, form), kernels.score(frames, form, speakers)
            return [*sums, *kernels.accumulate(frames, form, speakers, weights)]


class Case(NamedTuple):
    speakers: int
    size: int
    dim: int
    kind: str
    """`vq`, `pndm` or `gmm`."""
    lengths: tuple[int, ...] = (1, 70, 3, 64, 33)

    def on(self, device: torch.device) -> Problem:
        """The same numbers on every device, away from the origin as cepstra are."""
        generator, lengths = torch.Generator().manual_seed(0), torch.tensor(self.lengths)
        centres = 5 + torch.randn(self[:3], generator=generator).to(device)
        scales = 0.5 + torch.rand(self[:3], generator=generator).to(device)
        values = 5 + torch.randn(sum(self.lengths), self.dim, generator=generator)
        form = kernels.Form.quadratic(
            centres.new_full((self.dim,), 5),
            centres,
            scales[0, 0] if self.kind == "vq" else scales,
            scales[..., 0].log() if self.kind == "gmm" else 0.0,
            soft=self.kind == "gmm",
        )
        places = torch.arange(2 * len(lengths), device=device).view(-1, 2)
        frames = Frames(values, offsets_of(lengths)).to(device)
        return Problem(frames, form, places % self.speakers, (places + 1) % 4 / 2)


def random_campplus(device: torch.device) -> tuple[Part, Frames]:
    """Weights of CAM++'s shapes, which keep activations near 1, and clips of 1 to 3 segments."""
    generator, weights = torch.Generator().manual_seed(0), Part()

    def layers(name: str, shape: tuple[int, ...], inputs: int, biases: tuple[int, ...]) -> None:
        values = torch.randn(shape, generator=generator) * (2 / inputs) ** 0.5
        if name.startswith(("dense", "transit")):  # These begin with the bounds of their inputs.
            values[:, 0], values[:, 1] = values[:, 0] - 0.1, 4
        weights.register_buffer(name, values)
        weights.register_buffer(f"{name}_bias", 0.1 * torch.randn(biases, generator=generator))

    layers("stem", (1, 32, 1, 3, 3), 9, (1, 32))
    layers("head", (9, 32, 32, 3, 3), 400, (9, 32))
    layers("skip", (2, 32, 32, 1, 1), 64, (2, 32))
    layers("tdnn", (1, 128, 320, 5), 1600, (1, 128))
    layers("dense", (30656, 130), 600, (52, 128))
    layers("local", (52, 128, 96), 128, (0,))
    layers("gate1", (52, 128, 64), 256, (52, 64))
    layers("gate2", (52, 64, 32), 64, (52, 32))
    for n, width in enumerate((512, 1024, 1024), 1):
        layers(f"transit{n}", (width, 2 + width // 2), width, (width // 2,))
    clips = [torch.randn(length, BINS, generator=generator) for length in (207, 30, 403)]
    return weights.to(device), Frames.pack(clips).to(device)


def campplus_error(
    backend: str, device: torch.device, dtype: torch.dtype = torch.bfloat16
) -> float:
    """Against torch in float32."""
    network = random_campplus(device)
    with kernels.use(backend):
        found = kernels.campplus(*network, dtype)
    return error([found], [torch_campplus.campplus(*network, torch.float32)])


def error(results: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """The worst difference, relative to the largest of its kind. NaN counts as infinite."""
    gaps = [(a - b).abs().max() / b.abs().max() for a, b in zip(results, expected, strict=True)]
    return float(torch.stack(gaps).nan_to_num(torch.inf, torch.inf).max())
