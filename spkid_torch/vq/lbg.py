"""The Linde-Buzo-Gray algorithm: split every code, then refine by k-means, up to S codes."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from spkid_torch.models.labelled import Labelled
from spkid_torch.models.stage import Report, Stage, Training
from spkid_torch.vq.model import Codebooks

SPLIT = 0.05
"""How far a split moves each half, in standard deviations."""


@dataclass(frozen=True)
class LBG(Stage, name="lbg"):
    """A step doubles the codebooks."""

    size: int = 16
    """S."""
    kmeans_iterations: int = 20
    """The most k-means iterations after each split."""
    tolerance: float = 1e-3
    """A speaker stops when an iteration lowers their distortion by less than this fraction."""

    def __post_init__(self) -> None:
        self.check("size", 1 <= self.size <= 4096, "from 1 to 4096")
        self.check_iterations("kmeans_iterations", 1)
        self.check("tolerance", self.tolerance >= 0, "0 or more")

    def steps(self, speech: Labelled) -> int:
        return 1 + (self.size - 1).bit_length()

    def shared(self, index: int) -> "LBG":
        return replace(self, size=min(2**index, self.size))

    def least_frames(self) -> int:
        return self.size

    def step(self, training: Training, index: int) -> Report:
        speech = training.speech
        if index:
            earlier = training.current(Codebooks)
        else:
            origin = speech.origin
            earlier = Codebooks(
                origin.repeat(speech.speakers, 1, 1), torch.ones_like(origin), origin
            )
        size, iterations = self.shared(index).size, self.kmeans_iterations if index else 1
        grown = [split(earlier.only(rows), part, size) for rows, part in speech.parts(size)]
        training.model = books = Codebooks.joined(*grown)
        return {"distortion": kmeans(books, speech, iterations, self.tolerance).mean()}


def split(books: Codebooks, speech: Labelled, size: int) -> Codebooks:
    """Grow to `size` codes by halving the cells of greatest distortion."""
    cells = speech.accumulate(books.form())
    variances = cells.variances()
    ranking = (cells.counts * variances.sum(-1)).argsort(dim=1, descending=True, stable=True)
    halved = _along_codes(ranking[:, : size - ranking.shape[1]], books)
    shift = (SPLIT * variances.gather(1, halved).sqrt()).float()
    codes = [books.codes.scatter_add(1, halved, -shift), books.codes.gather(1, halved) + shift]
    return Codebooks(torch.cat(codes, 1), books.weights, books.origin)


def kmeans(books: Codebooks, speech: Labelled, iterations: int, tolerance: float) -> Tensor:
    """Move codes to their cells' means. Gives each speaker's last measured mean distortion."""
    parts = speech.parts(books.codes.shape[1])
    return torch.cat([_iterate(books.only(r), part, iterations, tolerance) for r, part in parts])


def _iterate(books: Codebooks, speech: Labelled, iterations: int, tolerance: float) -> Tensor:
    frames = speech.by_speaker.lengths
    distortion = torch.full_like(frames, torch.inf, dtype=torch.float64)
    active = torch.ones_like(frames, dtype=torch.bool)
    may_look = frames.is_cpu  # On a GPU, waiting for an answer costs more than the work it saves.
    for _ in range(iterations):
        cells = speech.accumulate(books.form(), active, order=1)
        books.update(codes=cells.centres(books.origin, books.codes))
        empty = (cells.counts == 0) & active.unsqueeze(1)
        if not may_look or empty.any():
            books.update(codes=repair(books, empty, cells.counts, speech.spread))

        measured = torch.where(active, -cells.totals / frames, distortion)
        active &= (distortion - measured >= tolerance * measured) | empty.any(1)
        distortion = measured
        if may_look and not active.any():
            break
    return distortion


def repair(books: Codebooks, empty: Tensor, counts: Tensor, spread: Tensor) -> Tensor:
    """Codes with a speaker's n-th `empty` one put beside that of their n-th fullest cell."""
    fullest = counts.argsort(dim=1, descending=True, stable=True)
    donors = fullest.gather(1, (empty.cumsum(1) - 1).clamp_min(0))
    beside = books.codes.gather(1, _along_codes(donors, books)) + (SPLIT * spread.sqrt()).float()
    return torch.where(empty.unsqueeze(-1), beside, books.codes)


def _along_codes(cells: Tensor, books: Codebooks) -> Tensor:
    return cells.unsqueeze(-1).expand(-1, -1, books.codes.shape[-1])
