"""Checks of a back end on awkward shapes, shared by the tests and the GPU command."""

from typing import NamedTuple

import torch
from torch import Tensor

from spkid_torch import kernels
from spkid_torch.frames import Frames
from spkid_torch.models import Codebooks, Mixtures

TOLERANCE = 1e-4


class Case(NamedTuple):
    speakers: int
    size: int
    dim: int
    kind: str
    lengths: tuple[int, ...] = (1, 70, 3, 64, 33)


CASES = [
    Case(1, 1, 1, "vq"),
    Case(3, 5, 7, "vq"),
    Case(70, 3, 30, "pndm"),
    Case(2, 70, 33, "gmm", (40, 5)),
    Case(5, 16, 36, "gmm"),
    Case(2, 17, 90, "pndm", (2, 50)),
    Case(130, 64, 90, "vq"),
    Case(9, 16, 36, "gmm", (5000, 1, 2049, 128)),
    Case(40, 16, 40, "pndm", (4,) * 100),
]


def random_model(speakers: int, size: int, dim: int, kind: str) -> Codebooks | Mixtures:
    generator = torch.Generator().manual_seed(1)
    centres = 5 + torch.randn(speakers, size, dim, generator=generator)
    scales, origin = 0.5 + torch.rand(centres.shape, generator=generator), torch.full((dim,), 5.0)
    if kind == "gmm":
        return Mixtures(scales[..., 0].softmax(1), centres, scales, origin)
    return Codebooks(centres, scales if kind == "pndm" else scales[0, 0], origin)


def problem(case: Case, device: torch.device) -> tuple[Frames, kernels.Form]:
    generator = torch.Generator().manual_seed(0)
    clips = [5 + torch.randn(length, case.dim, generator=generator) for length in case.lengths]
    return Frames.pack(clips).to(device), random_model(*case[:4]).to(device).form()


def error(case: Case, backend: str, device: torch.device, against: str | None = None) -> float:
    """The worst relative error of both operations, against a back end or else untiled float64."""
    frames, form = problem(case, device)
    speakers = torch.arange(2 * len(frames), device=device).view(-1, 2) % case.speakers
    weights = (torch.arange(speakers.numel(), device=device).view_as(speakers) + 1) % 4 / 2

    def on(name: str) -> list[Tensor]:
        with kernels.use(name):
            sums = kernels.score(frames, form), kernels.score(frames, form, speakers)
            return [*sums, *kernels.accumulate(frames, form, speakers, weights)]

    expected = on(against) if against else _untiled(frames, form, speakers, weights)
    pairs = zip(on(backend), expected, strict=True)
    return float(torch.stack([(a - b).abs().max() / b.abs().max() for a, b in pairs]).max())


def _untiled(frames: Frames, form: kernels.Form, speakers: Tensor, weights: Tensor) -> list[Tensor]:
    sums = []
    totals = frames.values.new_zeros(len(form.bias), dtype=torch.float64)
    moments = totals.new_zeros(*form.bias.shape, 1 + 2 * frames.dim)
    for clip, chosen, scales in zip(frames.unpack(), speakers, weights, strict=True):
        x = clip.double() - form.origin
        terms = torch.cat([x, x * x], 1)[:, : form.weights.shape[-1]]
        scores = (
            form.weights.double() @ terms.T + form.bias[..., None] + x * x @ form.shared.double()
        )
        sums.append(form.reduce(scores, 1).sum(1))
        shares = scores.softmax(1) if form.soft else (scores == scores.amax(1, True)).double()
        for speaker, scale in zip(chosen, scales, strict=True):
            totals[speaker] += scale * sums[-1][speaker]
            moments[speaker] += scale * shares[speaker] @ torch.cat([x[:, :1] ** 0, x, x * x], 1)
    whole = torch.stack(sums)
    return [
        whole,
        whole.gather(1, speakers),
        totals,
        moments[..., 0],
        *moments[..., 1:].chunk(2, -1),
    ]
