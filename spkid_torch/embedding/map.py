"""MAP adaptation of the UBMs to each speaker, and the NAP and S-norm cohort of their scorer."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from spkid_torch.calibration import Calibrator, Fitted
from spkid_torch.embedding.directions import packed, principal, quantised, unpacked
from spkid_torch.embedding.encoder import Encoder
from spkid_torch.embedding.model import BLOCK, EmbeddingModel
from spkid_torch.embedding.scoring import NOBODY
from spkid_torch.embedding.ubm import supervectors_in
from spkid_torch.frames import sent
from spkid_torch.models.labelled import Labelled
from spkid_torch.models.stage import Report, Stage, Training

_PIECE = 400  # Frames. Longer clips are cut, so that a single recording also shows nuisances.
_MOST_PIECES = 2048

_FLOOR = 20
"""The variance that every direction is taken to have, as a multiple of the mean over them."""


@dataclass(frozen=True)
class MAP(Stage, name="map"):
    """Enrols the training speakers, adds them to the cohort and learns how their clips vary."""

    relevance: float = 16.0
    """r: the frames at which a component's mean has moved half way to theirs."""
    nuisances: int = 48
    """The most directions of variation within a speaker that NAP damps."""
    cohort: int = 256
    """The most training speakers that join the cohort, and the most that stay from a background."""

    def __post_init__(self) -> None:
        self.check("relevance", 0 < self.relevance < math.inf, "above 0")
        self.check("nuisances", self.nuisances >= 0, "0 or more")
        self.check("cohort", self.cohort >= 1, "1 or more")

    def calibrator(self) -> Calibrator:
        return Fitted.shipped("supervector")

    def step(self, training: Training, index: int) -> Report:
        speech, model = training.speech, training.current(EmbeddingModel)
        encoder, scorer = supervectors_in(model)
        encoder.relevance.fill_(self.relevance)
        model.take_in(speech)
        length = encoder.means.numel()
        if not scorer.names:  # The UBMs have grown since it was made.
            scorer = model.scorer = scorer.blank(encoder.means.new_zeros(length))

        generator = training.generator(index, "cpu")
        shuffled = torch.randperm(speech.speakers, generator=generator).numpy()
        joining, kept = np.sort(shuffled[: self.cohort]), slice(self.cohort)
        names = [training.names[at] if training.names else "" for at in joining]
        numbers = {name: number for number, name in enumerate(training.names)}
        owners = [*joining, *(numbers.get(name, NOBODY) for name in scorer.names[kept])]
        statistics = model.statistics[sent(joining, speech.frames.device)]
        cohort = torch.cat([packed(encoder.embed(statistics)), scorer.cohort[kept]])

        within, freedom = deviations(encoder, speech, shuffled)
        channels = normalize(scorer.channels.float())
        within.addmm_(within @ channels.T, channels, alpha=-1)
        nuisances, energies = principal(within, min(self.nuisances, freedom))
        floor = (_FLOOR * within.norm().square() / length).clamp_min(1e-6)
        scorer.names = [*names, *scorer.names[kept]]
        scorer.update(
            centre=unpacked(cohort, length).mean(0),
            nuisances=quantised(nuisances),
            damping=1 - (1 + energies / floor).rsqrt(),
            cohort=cohort,
            lengths=torch.cat([encoder.lengths(statistics), scorer.lengths[kept]]),
            owners=sent(np.array(owners), cohort.device),
        )
        return {}


def deviations(encoder: Encoder, speech: Labelled, speakers: np.ndarray) -> tuple[Tensor, int]:
    """The embeddings of pieces of speech, each less its speaker's mean, and their highest rank.

    A large corpus is represented by the first pieces of the first of `speakers`.
    """
    pieces, speakers = speech.cut(_PIECE), speakers[: _MOST_PIECES // 8]
    counts = np.diff(pieces.firsts)[speakers].clip(max=_MOST_PIECES // len(speakers))
    firsts = pieces.firsts[speakers]
    frames = pieces.frames.select(np.concatenate(list(map(np.arange, firsts, firsts + counts))))
    vectors = torch.cat([encoder(block) for block in frames.blocks(BLOCK)])
    for own in vectors.split(counts.tolist()):
        own -= own.mean(0)
    return vectors, len(vectors) - len(speakers)
