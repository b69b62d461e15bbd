"""Speakers as summed statistics, which an encoder embeds and a scorer compares."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor

from spkid_torch.calibration import Roster
from spkid_torch.devices import no_autocast
from spkid_torch.embedding import likeness
from spkid_torch.embedding.scoring import Cosine, Vectors
from spkid_torch.errors import require
from spkid_torch.frames import Frames
from spkid_torch.models.base import Batch, Comparison, Likeness, SpeakerModel
from spkid_torch.models.labelled import Labelled
from spkid_torch.models.recipe import Recipe

if TYPE_CHECKING:
    from spkid_torch.embedding.encoder import Encoder

BLOCK = 128
"""Embeddings that are worked on at once."""

_MOST_COMPARED = 256  # Enrolled speakers whose scores for each other go into the roster.


class EmbeddingModel(SpeakerModel, name="embeddings"):
    """Keeps each speaker's statistics, so that speakers come and go without training."""

    statistics: Tensor
    """A row a speaker."""

    def __init__(
        self, encoder: "Encoder", scorer: Cosine, statistics: Tensor | None = None
    ) -> None:
        super().__init__()
        self.encoder, self.scorer = encoder.eval(), scorer
        nobody = torch.empty(
            0, dtype=torch.float32, device=next(encoder.buffers(), Tensor()).device
        )
        self.register_buffers(statistics=nobody if statistics is None else statistics)

    def train(self, mode: bool = True) -> Self:
        """An encoder with dropout or batch norms must give the same embedding in any loop."""
        return super().train(False)

    @property
    def kind(self) -> str:
        return self.encoder.type_name

    @property
    def normalisation(self) -> str:
        return self.scorer.normalisation

    @property
    def speakers(self) -> int:
        return len(self.statistics)

    @property
    def cohort(self) -> list[str]:
        return list(self.scorer.names)

    @no_autocast()
    @torch.no_grad()
    def forward(self, frames: Frames | Tensor) -> Tensor:
        require(not torch.compiler.is_exporting(), "only codebooks and mixtures can be exported")
        if isinstance(frames, Tensor):
            frames = Frames.pack(frames.unbind())
        voices = self.voices()
        clips = (self.vectors(self.encoder.statistics(block)) for block in frames.blocks(BLOCK))
        return torch.cat([self.scorer(each, voices) for each in clips])

    def vectors(self, statistics: Tensor, speakers: Tensor | None = None) -> Vectors:
        """Rows of statistics as the scorer takes them. They may be enrolled `speakers`'."""
        embeddings, lengths = self.encoder.embed(statistics), self.encoder.lengths(statistics)
        return self.scorer.prepare(embeddings, lengths, speakers)

    def voices(self) -> Vectors:
        """The enrolled speakers' vectors."""
        return self.derived(self._voices)

    @no_autocast()
    @torch.no_grad()
    def _voices(self) -> Vectors:
        numbers = torch.arange(self.speakers, device=self.statistics.device)
        blocks = list(map(self.vectors, self.statistics.split(BLOCK), numbers.split(BLOCK)))
        return Vectors(*map(torch.cat, zip(*blocks, strict=True)))

    def roster(self) -> Roster:
        return self.derived(self._roster)

    @no_autocast()
    def _roster(self) -> Roster:
        roster = Roster(self.speakers, cohort=len(self.cohort), outside=self.scorer.outside)
        if not self.speakers:
            return roster
        sample = self.voices().rows(slice(None, None, 1 + self.speakers // _MOST_COMPARED))
        scores = self.scorer(sample, sample).cpu()
        return roster._replace(
            pairs=scores[torch.ones_like(scores, dtype=torch.bool).triu(1)],
            channel=self.voices().channel.cpu(),
            pauses=self.encoder.pauses(self.statistics).cpu(),
        )

    @no_autocast()
    @torch.no_grad()
    def enroll(
        self, batches: Iterable[Batch], names: Sequence[str], recipe: Recipe
    ) -> tuple[Self, Likeness]:
        totals, first = self.statistics, 0
        within: list[Comparison] = []
        known: list[Comparison] = []
        for frames, labels in batches:
            statistics = self.encoder.statistics(frames)
            if not first:
                added = statistics.new_zeros(len(names) - self.speakers, *statistics.shape[1:])
                totals = torch.cat([totals, added])
            totals.index_add_(0, labels, statistics)
            own, nearest = likeness.with_known(self, statistics, labels, first)
            within += [*likeness.within(self, statistics, labels, first), *own]
            known += nearest
            first += len(frames)
        model = self.replace(statistics=totals, scorer=self.scorer.owned_by(names))
        return model, Likeness(within, known, likeness.of_new(model, self.speakers))

    def take_in(self, speech: Labelled) -> None:
        """Enrol the training speakers in place of any others."""
        blocks = map(self.encoder.statistics, speech.frames.blocks(BLOCK))
        for at, (statistics, labels) in enumerate(
            zip(blocks, speech.labels.split(BLOCK), strict=True)
        ):
            if not at:
                self.statistics = statistics.new_zeros(speech.speakers, *statistics.shape[1:])
            self.statistics.index_add_(0, labels, statistics)

    def remove(self, speaker: int) -> Self:
        statistics = torch.cat([self.statistics[:speaker], self.statistics[speaker + 1 :]])
        return self.replace(statistics=statistics, scorer=self.scorer.remove(speaker))

    def without_in_cohort(self, name: str) -> Self:
        return self.replace(scorer=self.scorer.without(name))

    def emptied(self) -> Self:
        return self.replace(statistics=self.statistics[:0].clone(), scorer=self.scorer.owned_by([]))
