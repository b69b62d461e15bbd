"""Seeded problems of any shape, on which one back end is compared with another."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from spkid_torch import kernels
from spkid_torch.frames import Frames, offsets_of

TOLERANCE = 1e-4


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


def error(results: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """The worst difference, relative to the largest of its kind. NaN counts as infinite."""
    gaps = [(a - b).abs().max() / b.abs().max() for a, b in zip(results, expected, strict=True)]
    return float(torch.stack(gaps).nan_to_num(torch.inf, torch.inf).max())
