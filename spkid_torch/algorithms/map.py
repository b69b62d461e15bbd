"""MAP adaptation of the background to each speaker, and what their scores are normalised by."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from spkid_torch.algorithms.labelled import Labelled
from spkid_torch.algorithms.stage import Report, Stage, Training
from spkid_torch.frames import offsets_of, ranges
from spkid_torch.models import Supervectors
from spkid_torch.models.directions import packed, quantised, unpacked
from spkid_torch.models.supervectors import BLOCK

_PIECE = 400  # Frames. Longer clips are cut, so that a single recording also shows nuisances.
_MOST_PIECES = 2048

_FLOOR = 20
"""The variance that every direction is taken to have, as a multiple of the mean over them."""


@dataclass(frozen=True)
class MAP(Stage):
    """Enrols the training speakers, adds them to the cohort and learns how their clips vary."""

    name = "map"

    relevance: float = 16.0
    """r: the frames at which a component's mean has moved half way to theirs."""
    nuisances: int = 48
    """The most directions of variation within a speaker that are damped."""
    cohort: int = 256
    """The most training speakers that join the cohort, and the most that stay from a start."""

    def __post_init__(self) -> None:
        self.check("relevance", 0 < self.relevance < math.inf, "above 0")
        self.check("nuisances", self.nuisances >= 0, "0 or more")
        self.check("cohort", self.cohort >= 1, "1 or more")

    def step(self, training: Training, index: int) -> Report:
        speech, model = training.speech, training.current(Supervectors).emptied()
        model = model.changed(relevance=torch.full_like(model.relevance, self.relevance))
        model = model.enrolled(speech.frames, speech.labels)

        generator, device = training.generator(index), speech.frames.device
        shuffled = torch.randperm(speech.speakers, generator=generator, device=device)
        owners, kept = shuffled[: self.cohort].sort().values, slice(self.cohort)
        counts = model.counts[owners]
        joining = model.streams.supervectors(counts, model.sums[owners], model.relevance)
        cohort = torch.cat([packed(joining), model.cohort[kept]])
        centre = unpacked(cohort, len(model.centre)).mean(0)

        within, rooms = deviations(model, speech, shuffled), normalize(model.rooms.float())
        within.addmm_(within @ rooms.T, rooms, alpha=-1)
        nuisances, damping = principal(within, self.nuisances)
        training.model = model.changed(
            centre=centre,
            nuisances=quantised(nuisances),
            damping=damping,
            cohort=cohort,
            cohort_frames=torch.cat([counts[:, 0].sum(1), model.cohort_frames[kept]]),
            owners=torch.cat([owners, model.owners[kept]]),
        )
        return {}


def deviations(model: Supervectors, speech: Labelled, speakers: Tensor) -> Tensor:
    """The supervectors of pieces of speech, each less the mean of its speaker's.

    A large corpus is represented by the first pieces of the first of `speakers`.
    """
    pieces, speakers = speech.cut(_PIECE), speakers[: _MOST_PIECES // 8]
    counts = pieces.clips[speakers].clamp_max(_MOST_PIECES // len(speakers))
    labels, position = ranges(counts)
    frames = pieces.frames.select(offsets_of(pieces.clips)[speakers][labels] + position)
    statistics = map(model.streams.statistics, frames.blocks(BLOCK))
    vectors = torch.cat([model.streams.supervectors(*each, model.relevance) for each in statistics])
    means = torch.segment_reduce(vectors, "mean", lengths=counts, unsafe=True)
    return vectors.sub_(means[labels])


def principal(deviations: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """The directions of greatest variance, and the fractions to remove that whiten them."""
    # There are far fewer deviations than dimensions, so their Gram matrix is the one to solve.
    energies, mixes = torch.linalg.eigh((deviations @ deviations.T).double())
    energies, mixes = energies.flip(0), mixes.flip(1).float()
    count = min(most, int((energies > 1e-3).sum()))
    floor = _FLOOR * energies.sum() / deviations.shape[1]
    return mixes[:, :count].T @ deviations, 1 - (1 + energies[:count] / floor).rsqrt().float()
