"""Speakers as summed statistics, which an encoder embeds and a scorer compares."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from spkid_torch.calibration import Roster
from spkid_torch.devices import no_autocast
from spkid_torch.embedding import likeness
from spkid_torch.embedding.scoring import Cosine, Vectors
from spkid_torch.errors import SettingError, require
from spkid_torch.frames import Frames, sent
from spkid_torch.models.base import Batch, Comparison, Likeness, SpeakerModel
from spkid_torch.models.labelled import Labelled
from spkid_torch.models.recipe import Recipe

if TYPE_CHECKING:
    from spkid_torch.embedding.encoder import Encoder

BLOCK = 128
"""Embeddings that are worked on at once."""

PIECE = 450
"""The most frames that a network takes at once. A longer clip is searched for a second voice."""

_SMALL = 2048  # Numbers in a clip's statistics.
_MOST_COMPARED = 64  # Enrolled speakers whose scores for each other go into the roster.


class EmbeddingModel(SpeakerModel, name="embeddings"):
    """Keeps each speaker's statistics, so that speakers come and go without training."""

    statistics: Tensor
    """A row a speaker. It is zeros for one who has no speech in this model."""
    pairs: Tensor
    """`(speakers, 2)`: the sum and the number of the scores of their clips for each other."""
    clips: Tensor
    """The statistics of single clips, where those are small enough to keep."""
    keys: Tensor
    """`(clips, 2)`: each one's speaker, and the start of its digest."""

    def __init__(
        self,
        encoder: "Encoder",
        scorer: Cosine,
        statistics: Tensor | None = None,
        pairs: Tensor | None = None,
        clips: Tensor | None = None,
        keys: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.encoder, self.scorer = encoder.eval(), scorer
        if statistics is None:
            statistics = next(encoder.buffers(), Tensor()).new_empty(0, dtype=torch.float32)
        pairs = statistics.new_zeros(len(statistics), 2) if pairs is None else pairs
        if clips is None or keys is None:
            clips, keys = statistics.new_empty(0), statistics.new_empty(0, 2, dtype=torch.long)
        self.register_buffers(statistics=statistics, pairs=pairs, clips=clips, keys=keys)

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

    @no_autocast()
    @torch.no_grad()
    def examine(self, frames: Frames) -> tuple[Tensor, Tensor]:
        scores, unity = [], torch.full((len(frames),), torch.inf, dtype=torch.float32)
        for at, block in enumerate(frames.blocks(BLOCK)):
            rows, bounds = block.cut(PIECE)
            pieces = self.encoder.statistics(Frames.between(block.values, bounds))
            whole, labels = pieces, torch.from_numpy(rows)
            if len(pieces) > len(block):
                if self.encoder.longest == PIECE:
                    whole = pieces.new_zeros(len(block), *pieces.shape[1:])
                    whole.index_add_(0, labels.to(whole.device), pieces)
                else:
                    whole = self.encoder.statistics(block)
                step = 1 + len(pieces) // (8 * BLOCK)
                for found in likeness.within(self, pieces[::step], labels[::step], labels[::step]):
                    unity[at * BLOCK + found.speaker].clamp_max_(found.score)
            scores.append(self.scorer(self.vectors(whole), self.voices()))
        return torch.cat(scores), unity

    @no_autocast()
    @torch.no_grad()
    def embed(self, frames: Frames) -> Tensor:
        blocks = (self.vectors(self.encoder.statistics(block)) for block in frames.blocks(BLOCK))
        return normalize(torch.cat([each.values for each in blocks]))

    @no_autocast()
    @torch.no_grad()
    def summed(self, frames: Frames) -> Tensor:
        """Each utterance's statistics."""
        return torch.cat([self.encoder.statistics(block) for block in frames.blocks(BLOCK)])

    @no_autocast()
    def compared(self, enrolled: Tensor, tests: Tensor) -> tuple[Tensor, Roster, Tensor]:
        """Scores `(tests, enrolled)`, the enrolled as if each were alone, and the tests' frames."""
        model = type(self)(self.encoder, self.scorer, enrolled)
        roster, scores = model.roster(), self.scorer(self.vectors(tests), model.voices())
        return (
            scores.cpu(),
            roster._replace(others=0 * roster.others),
            self.encoder.lengths(tests).cpu(),
        )

    def exportable(self, frames: Tensor) -> Tensor:
        return normalize(self.encoder.exportable(frames)) @ self.voices().values.T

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
        size = BLOCK if self.statistics[:1].numel() > _SMALL else 1024
        voices = Vectors(
            *(x.new_empty(self.speakers, *x.shape[1:]) for x in self.vectors(self.statistics[:1]))
        )
        for rows in (slice(at, at + size) for at in range(0, self.speakers, size)):
            block = self.vectors(self.statistics[rows], numbers[rows])
            for whole, part in zip(voices, block, strict=True):
                whole[rows] = part
        return voices

    def roster(self) -> Roster:
        return self.derived(self._roster)

    @no_autocast()
    def _roster(self) -> Roster:
        if not self.statistics.numel():
            plain = Roster.plain(self.speakers)
            return plain._replace(frames=0 * plain.frames, cohort=len(self.cohort))
        voices, frames = self.voices(), self.encoder.lengths(self.statistics)
        heard = frames.nonzero().flatten()
        sample = heard[:: 1 + len(heard) // (_MOST_COMPARED if len(heard) < 10_000 else 16)]
        scores = self.scorer(voices, voices.rows(sample))
        scores[sample, torch.arange(len(sample))] = torch.nan
        scores[scores > scores[sample].nanmedian() + self.scorer.twin] = torch.nan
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
        kept, keys = [self.clips], [self.keys]
        for frames, owners, digests in batches:
            rows, bounds = frames.cut(self.encoder.longest or len(frames.values))
            labels, clips = owners[sent(rows, owners.device)], torch.from_numpy(rows) + first
            statistics = self.encoder.statistics(Frames.between(frames.values, bounds))
            totals = self._grown(new, statistics) if totals is None else totals
            totals.index_add_(0, labels, statistics)
            own, nearest = likeness.with_known(self, statistics, labels, clips)
            within += [*likeness.within(self, statistics, labels, clips, pairs), *own]
            known += nearest
            first += len(frames)
            if digests and statistics[0].numel() <= _SMALL:
                empty = statistics.new_zeros(len(frames), *statistics.shape[1:])
                kept.append(empty.index_add_(0, sent(rows, empty.device), statistics))
                keys.append(torch.stack([owners, owners.new_tensor(list(map(_key, digests)))], 1))
        totals = self._grown(new, self.statistics) if totals is None else totals
        model = type(self)(
            self.encoder,
            self.scorer.owned_by(names),
            totals,
            pairs,
            torch.cat(kept),
            torch.cat(keys),
        )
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
        labelled = zip(blocks, speech.labels.split(BLOCK), strict=True)
        for at, (statistics, labels) in enumerate(labelled):
            if not at:
                self.statistics = statistics.new_zeros(speech.speakers, *statistics.shape[1:])
            self.statistics.index_add_(0, labels, statistics)
        self.pairs = self.statistics.new_zeros(speech.speakers, 2)

    def remove(self, speaker: int) -> Self:
        statistics, pairs = (
            torch.cat([x[:speaker], x[speaker + 1 :]]) for x in (self.statistics, self.pairs)
        )
        kept = self.keys[:, 0] != speaker
        keys = self.keys[kept]
        keys[:, 0] -= (keys[:, 0] > speaker).long()
        scorer = self.scorer.remove(speaker)
        return type(self)(self.encoder, scorer, statistics, pairs, self.clips[kept], keys)

    @no_autocast()
    @torch.no_grad()
    def remove_clip(self, speaker: int, digest: str, frames: Frames | None) -> Self:
        found = (self.keys == self.keys.new_tensor([speaker, _key(digest)])).all(1)
        statistics = self.statistics.clone()
        if found.any():
            statistics[speaker] -= self.clips[found].sum(0)
        elif frames:
            statistics[speaker] -= self.encoder.statistics(frames)[0]
        elif self.roster().frames[speaker] > self._kept_frames(speaker) + 0.5:
            raise SettingError(
                "this model keeps only each speaker's sum; give the recording itself"
            )
        if statistics.numel() and self.encoder.lengths(statistics[speaker, None]) < 0.5:
            statistics[speaker] = 0
        pairs = self.pairs.index_fill(0, self.keys.new_tensor([speaker]), 0)
        return self.replace(
            statistics=statistics, pairs=pairs, clips=self.clips[~found], keys=self.keys[~found]
        )

    def _kept_frames(self, speaker: int) -> float:
        """Those of the speaker's clips that are kept apart."""
        own = self.clips[self.keys[:, 0] == speaker]
        return float(self.encoder.lengths(own).sum()) if len(own) else 0

    def merge(self, other: Self, moves: Sequence[tuple[int, int]], names: Sequence[str]) -> Self:
        other = other.replace(
            **{k: v.to(self.keys.device) for k, v in other.named_buffers(recurse=False)}
        )
        theirs, ours = self.keys.new_tensor(moves).view(-1, 2).T
        new = len(names) - self.speakers
        like = max(self.statistics, other.statistics, key=Tensor.numel)
        statistics = self._grown(new, like)
        pairs = torch.cat([self.pairs, self.pairs.new_zeros(new, 2)])
        statistics.index_add_(0, ours, other._grown(0, like)[theirs])
        places = ours.new_full((other.speakers,), -1).index_put_([theirs], ours)
        keys = torch.stack([places[other.keys[:, 0]], other.keys[:, 1]], 1)
        return type(self)(
            self.encoder,
            self.scorer.owned_by(names),
            statistics,
            pairs.index_add_(0, ours, other.pairs[theirs]),
            torch.cat([self.clips, other.clips[keys[:, 0] >= 0]]),
            torch.cat([self.keys, keys[keys[:, 0] >= 0]]),
        )

    def with_cohort_renamed(self, old: str, new: str | None) -> Self:
        return self.replace(scorer=self.scorer.renamed(old, new))

    def emptied(self) -> Self:
        return type(self)(self.encoder, self.scorer.owned_by([]), self.statistics[:0].clone())


def _key(digest: str) -> int:
    return int(digest[:15], 16)


def likeness_of(scores: Tensor, heard: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """A `Roster`'s likeness, others and spread, from speakers' scores with NaN for themselves."""
    likeness, others = scores.nanmean(1).nan_to_num(), scores.isfinite().sum(1).float()
    pooled = scores[heard[:: 1 + len(heard) // _MOST_COMPARED]]
    spread = (pooled - pooled.nanmean()).square().nanmean().sqrt().nan_to_num()
    return likeness, others, spread.expand(len(scores))
