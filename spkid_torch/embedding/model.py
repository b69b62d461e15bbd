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
from spkid_torch.frames import Frames, sent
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
    """A row a speaker. It is zeros for one who has no speech in this model."""
    pairs: Tensor
    """`(speakers, 2)`: the sum and the number of the scores of their clips for each other."""

    def __init__(
        self,
        encoder: "Encoder",
        scorer: Cosine,
        statistics: Tensor | None = None,
        pairs: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.encoder, self.scorer = encoder.eval(), scorer
        if statistics is None:
            statistics = next(encoder.buffers(), Tensor()).new_empty(0, dtype=torch.float32)
        pairs = statistics.new_zeros(len(statistics), 2) if pairs is None else pairs
        self.register_buffers(statistics=statistics, pairs=pairs)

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
        if not self.statistics.numel():
            plain = Roster.plain(self.speakers)
            return plain._replace(frames=0 * plain.frames, cohort=len(self.cohort))
        voices, frames = self.voices(), self.encoder.lengths(self.statistics)
        heard = frames.nonzero().flatten()
        sample = heard[:: 1 + len(heard) // _MOST_COMPARED]
        scores = self.scorer(voices, voices.rows(sample))
        scores[sample, torch.arange(len(sample))] = torch.nan
        traits = 10 * voices.channel, 20 * self.encoder.pauses(self.statistics), 20 * voices.centres
        found = (
            frames,
            self.pairs[:, 0] / self.pairs[:, 1],
            *likeness_of(scores, heard),
            torch.stack(traits, 1),
        )
        return Roster(*(each.cpu() for each in found), cohort=len(self.cohort))  # type: ignore[misc, arg-type]

    @no_autocast()
    @torch.no_grad()
    def enroll(
        self, batches: Iterable[Batch], names: Sequence[str], recipe: Recipe
    ) -> tuple[Self, Likeness]:
        totals, first, new = None, 0, len(names) - self.speakers
        pairs = torch.cat([self.pairs, self.pairs.new_zeros(new, 2)])
        within: list[Comparison] = []
        known: list[Comparison] = []
        for frames, labels in batches:
            rows, bounds = frames.cut(self.encoder.longest or len(frames.values))
            labels, clips = labels[sent(rows, labels.device)], torch.from_numpy(rows) + first
            statistics = self.encoder.statistics(Frames.between(frames.values, bounds))
            totals = self._grown(new, statistics) if totals is None else totals
            totals.index_add_(0, labels, statistics)
            own, nearest = likeness.with_known(self, statistics, labels, clips)
            within += [*likeness.within(self, statistics, labels, clips, pairs), *own]
            known += nearest
            first += len(frames)
        totals = self._grown(new, self.statistics) if totals is None else totals
        model = self.replace(statistics=totals, pairs=pairs, scorer=self.scorer.owned_by(names))
        return model, Likeness(
            within, known, likeness.of_new(model, self.speakers) if first else []
        )

    def _grown(self, new: int, like: Tensor) -> Tensor:
        """A copy of the statistics with so many more rows. Until any is heard, rows are empty."""
        shape = like.shape[1:] or (0,)
        old = self.statistics if self.statistics.numel() else like.new_zeros(self.speakers, *shape)
        return torch.cat([old, like.new_zeros(new, *shape)])

    def take_in(self, speech: Labelled) -> None:
        """Enrol the training speakers in place of any others."""
        blocks = map(self.encoder.statistics, speech.frames.blocks(BLOCK))
        for at, (statistics, labels) in enumerate(
            zip(blocks, speech.labels.split(BLOCK), strict=True)
        ):
            if not at:
                self.statistics = statistics.new_zeros(speech.speakers, *statistics.shape[1:])
            self.statistics.index_add_(0, labels, statistics)
        self.pairs = self.statistics.new_zeros(speech.speakers, 2)

    def remove(self, speaker: int) -> Self:
        statistics, pairs = (
            torch.cat([x[:speaker], x[speaker + 1 :]]) for x in (self.statistics, self.pairs)
        )
        return self.replace(statistics=statistics, pairs=pairs, scorer=self.scorer.remove(speaker))

    def without_in_cohort(self, name: str) -> Self:
        return self.replace(scorer=self.scorer.without(name))

    def emptied(self) -> Self:
        return self.replace(
            statistics=self.statistics[:0].clone(), pairs=None, scorer=self.scorer.owned_by([])
        )


def likeness_of(scores: Tensor, heard: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A `Roster`'s likeness, others and spread, from speakers' scores with NaN for themselves."""
    likeness, others = scores.nanmean(1).nan_to_num(), scores.isfinite().sum(1).float()
    pooled = scores[heard[:: 1 + len(heard) // _MOST_COMPARED]]
    spread = (pooled - pooled.nanmean()).square().nanmean().sqrt().nan_to_num()
    return likeness, others, spread.expand(len(scores))
