"""Speakers as offsets from a background mixture, scored by cosine against a cohort."""

from collections.abc import Iterator
from statistics import NormalDist
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from spkid_torch.errors import require
from spkid_torch.frames import Frames
from spkid_torch.models.base import SpeakerModel
from spkid_torch.models.streams import Streams

NOBODY = -1
"""The owner of a cohort vector whose speaker is not enrolled."""

_BLOCK = 128  # Supervectors that are worked on at once.
_PRIOR_COHORT = 4
_PRIOR_SPREAD = 0.04


class Prepared(NamedTuple):
    """What scoring needs and the stored tensors imply."""

    nuisances: Tensor
    cohort: Tensor
    voices: Tensor
    centres: Tensor
    spreads: Tensor


class Supervectors(SpeakerModel):
    """Keeps each speaker's sufficient statistics, so speakers come and go without training."""

    kind = "supervectors"

    columns: Tensor
    removal: Tensor
    weights: Tensor
    means: Tensor
    variances: Tensor
    relevance: Tensor
    centre: Tensor
    nuisances: Tensor
    damping: Tensor
    cohort: Tensor
    owners: Tensor
    counts: Tensor
    sums: Tensor

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__(**buffers)
        self._prepared: Prepared | None = None

    @classmethod
    def bare(cls, streams: Streams, relevance: float = 1.0) -> Self:
        """A background without speakers, nuisances or cohort."""
        zeros, length = streams.means.new_zeros, streams.means.numel()
        return cls(
            **streams._asdict(),
            relevance=zeros(()) + relevance,
            centre=zeros(length),
            nuisances=zeros(0, length, dtype=torch.int8),
            damping=zeros(0),
            cohort=zeros(0, length, dtype=torch.int8),
            owners=zeros(0, dtype=torch.long),
            counts=zeros(0, *streams.weights.shape),
            sums=zeros(0, *streams.means.shape),
        )

    @property
    def speakers(self) -> int:
        return len(self.counts)

    @property
    def streams(self) -> Streams:
        return Streams(self.columns, self.removal, self.weights, self.means, self.variances)

    def changed(self, **buffers: Tensor) -> Self:
        return type(self)(**{**self.state_dict(), **buffers})

    def forward(self, frames: Frames) -> Tensor:
        known, scores = self.prepared(), []
        for _, block in blocks(frames):
            vectors = self.embed(*self.streams.statistics(block), known.nuisances)
            cosines = vectors @ known.voices.T
            centres, spreads = moments(vectors @ known.cohort.T, self.owners == self.owners)
            by_clip = (cosines - centres.unsqueeze(1)) / spreads.unsqueeze(1)
            scores.append((by_clip + (cosines - known.centres) / known.spreads) / 2)
        return torch.cat(scores)

    def embed(self, counts: Tensor, sums: Tensor, nuisances: Tensor) -> Tensor:
        vectors = self.streams.supervectors(counts, sums, self.relevance).sub_(self.centre)
        return normalize(vectors.addmm_(vectors @ nuisances.T * self.damping, nuisances, alpha=-1))

    def prepared(self) -> Prepared:
        if self._prepared is None or self._prepared.voices.device != self.sums.device:
            nuisances, cohort = normalize(self.nuisances.float()), normalize(self.cohort.float())
            parts = zip(self.counts.split(_BLOCK), self.sums.split(_BLOCK), strict=True)
            voices = torch.cat([self.embed(counts, sums, nuisances) for counts, sums in parts])
            others = self.owners != torch.arange(self.speakers, device=voices.device).unsqueeze(1)
            self._prepared = Prepared(nuisances, cohort, voices, *moments(voices @ cohort.T, others))
        return self._prepared

    def enrolled(self, frames: Frames, labels: Tensor) -> Self:
        """A model that has also heard these utterances. Labels from `speakers` up are new."""
        new = labels[labels >= self.speakers].unique()
        require(
            len(labels) == len(frames) > 0
            and int(labels.min()) >= 0
            and int(labels.max()) < self.speakers + len(new),
            "each utterance needs a label, and new ones must follow the last without gaps",
        )
        counts = torch.cat([self.counts, self.counts.new_zeros(len(new), *self.weights.shape)])
        sums = torch.cat([self.sums, self.sums.new_zeros(len(new), *self.means.shape)])
        for rows, block in blocks(frames):
            more_counts, more_sums = self.streams.statistics(block)
            counts.index_add_(0, labels[rows], more_counts)
            sums.index_add_(0, labels[rows], more_sums)
        return self.changed(counts=counts, sums=sums)

    def without(self, speaker: int) -> Self:
        kept = torch.arange(self.speakers, device=self.sums.device) != speaker
        others = self.owners != speaker
        return self.changed(
            counts=self.counts[kept],
            sums=self.sums[kept],
            cohort=self.cohort[others],
            owners=(self.owners - (self.owners > speaker).long())[others],
        )

    def emptied(self) -> Self:
        """The background alone. Speakers who are in the cohort stay there without a name."""
        return self.changed(
            counts=self.counts[:0].clone(),
            sums=self.sums[:0].clone(),
            owners=torch.full_like(self.owners, NOBODY),
        )

    def threshold(self, false_accept: float, among: int) -> float:
        return 1.2 * NormalDist().inv_cdf((1 - false_accept) ** (1 / among))


def blocks(frames: Frames) -> Iterator[tuple[slice, Frames]]:
    for first in range(0, len(frames), _BLOCK):
        offsets = frames.offsets[first : first + _BLOCK + 1]
        values = frames.values[int(offsets[0]) : int(offsets[-1])]
        yield slice(first, first + _BLOCK), Frames(values, offsets - offsets[0])


def moments(cosines: Tensor, counted: Tensor) -> tuple[Tensor, Tensor]:
    count = counted.sum(-1) + _PRIOR_COHORT
    centres = (cosines * counted).sum(1) / count
    scatter = ((cosines - centres.unsqueeze(1)) * counted).square().sum(1)
    return centres, ((scatter + _PRIOR_COHORT * _PRIOR_SPREAD**2) / count).sqrt()


def quantised(vectors: Tensor) -> Tensor:
    """Directions in a byte a number."""
    return (127 * normalize(vectors, torch.inf)).round().to(torch.int8)
