"""Speakers as offsets from background mixtures, scored by cosine against a cohort."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from spkid_torch.devices import no_autocast
from spkid_torch.errors import require
from spkid_torch.frames import Frames
from spkid_torch.models.base import SpeakerModel
from spkid_torch.models.cohort import Norm, Strangers, normalised
from spkid_torch.models.directions import packed, unpacked
from spkid_torch.models.streams import Streams

NOBODY = -1
"""The owner of a cohort vector whose speaker is not enrolled."""

BLOCK = 128
"""Supervectors that are worked on at once."""

# More speech leaves less noise in a vector, and all its cosines grow by about this power of its
# frames. Undoing that lets one threshold serve short and long clips.
_GROWTH = 0.22
_USUAL_FRAMES = 300
_FEWEST_FRAMES, _MOST_FRAMES = 100, 6000

# A stranger's mean score. The mixtures are centred on the cohort, so its voices are less alike
# than others, the more so the fewer they are. Two that are both outside it are alike in that.
_OVER_COHORT = 10
_BOTH_OUTSIDE = 0.27

_LEAST_COHORT = 8
_MOST_COMPARED = 256  # Enrolled speakers whose scores for each other set the threshold.


class _Unwanted(NamedTuple):
    """The buffers of these names as unit vectors."""

    nuisances: Tensor
    rooms: Tensor


class _Prepared(NamedTuple):
    """What scoring needs and the buffers imply."""

    unwanted: _Unwanted
    cohort: Tensor
    voices: Tensor
    norm: Norm
    strangers: Strangers


class Supervectors(SpeakerModel):
    """Keeps each speaker's sufficient statistics, so that speakers come and go without training.

    The first five buffers are those of `Streams`. A supervector's `length` is `size * width`.
    """

    kind = "supervectors"
    normalisation = "S-norm against the cohort"

    columns: Tensor
    removal: Tensor
    weights: Tensor
    means: Tensor
    variances: Tensor
    relevance: Tensor
    """r, a scalar: the frames at which a component's mean has moved half way."""
    centre: Tensor
    """`(length,)`: the mean supervector."""
    nuisances: Tensor
    """`(nuisances, length)`, int8: directions in which one speaker's clips differ."""
    damping: Tensor
    """`(nuisances,)`: the fraction of each that is removed."""
    rooms: Tensor
    """`(rooms, length)`, int8: directions in which echo and noise move a clip. All are removed."""
    cohort: Tensor
    """`(cohort, length)`, `packed`: other speakers' supervectors."""
    cohort_frames: Tensor
    """`(cohort,)`: how much speech each was made of."""
    owners: Tensor
    """`(cohort,)`: the enrolled speaker that each belongs to, or `NOBODY`."""
    counts: Tensor
    """n, `(speakers, streams, size)`."""
    sums: Tensor
    """f, `(speakers, size, width)`."""

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__(**buffers)
        self._kept: _Prepared | None = None
        self.register_load_state_dict_post_hook(_forget_prepared)

    @classmethod
    def bare(cls, streams: Streams) -> Self:
        """Mixtures alone, without speakers, nuisances or cohort."""
        zeros, length = streams.means.new_zeros, streams.means.numel()
        return cls(
            **streams._asdict(),
            relevance=streams.means.new_ones(()),
            centre=zeros(length),
            nuisances=zeros(0, length, dtype=torch.int8),
            damping=zeros(0),
            rooms=zeros(0, length, dtype=torch.int8),
            cohort=packed(zeros(0, length)),
            cohort_frames=zeros(0),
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

    @property
    def voices(self) -> Tensor:
        """The enrolled speakers' vectors."""
        return self._prepared().voices

    def changed(self, **buffers: Tensor) -> Self:
        """A model with these buffers, which shares the others with this one."""
        return type(self)(**{**self.state_dict(), **buffers})

    @no_autocast()
    def forward(self, frames: Frames | Tensor) -> Tensor:
        """Scores, `(utterances, speakers)`, in standard deviations above the cohort's."""
        require(not torch.compiler.is_exporting(), "only codebooks and mixtures can be exported")
        if isinstance(frames, Tensor):
            frames = Frames.pack(frames.unbind())
        scores = frames.values.new_empty(len(frames), self.speakers)
        for block, out in zip(frames.blocks(BLOCK), scores.split(BLOCK), strict=False):
            out.copy_(self.compare(self.embed(*self.streams.statistics(block))))
        return scores

    def embed(self, counts: Tensor, sums: Tensor) -> Tensor:
        """Rows of statistics as the vectors that `compare` takes."""
        return self._embed(counts, sums, self._prepared().unwanted)[0]

    def compare(self, vectors: Tensor, others: Tensor | None = None) -> Tensor:
        """Scores `(vectors, others)`. By default the others are the enrolled speakers."""
        known, everyone = self._prepared(), torch.ones_like(self.owners, dtype=torch.bool)
        voices = known.voices if others is None else others
        norm = known.norm if others is None else Norm.of(others @ known.cohort.T, everyone)
        return normalised(vectors @ voices.T, Norm.of(vectors @ known.cohort.T, everyone), norm)

    def enrolled(self, frames: Frames, labels: Tensor) -> Self:
        """A model that has also heard these utterances. Labels from `speakers` up are new."""
        labels = labels.to(frames.device)
        new = len(labels[labels >= self.speakers].unique())
        require(
            len(labels) == len(frames) > 0
            and 0 <= int(labels.min()) <= int(labels.max()) < self.speakers + new,
            "each utterance needs a label, and new ones must follow the last without gaps",
        )
        statistics = map(self.streams.statistics, frames.blocks(BLOCK))
        return self.added(zip(statistics, labels.split(BLOCK), strict=True), new)

    def added(self, batches: Iterable[tuple[tuple[Tensor, Tensor], Tensor]], new: int) -> Self:
        """A model with `new` more speakers, which has taken in statistics with their labels."""
        counts = torch.cat([self.counts, self.counts.new_zeros(new, *self.weights.shape)])
        sums = torch.cat([self.sums, self.sums.new_zeros(new, *self.means.shape)])
        for (more_counts, more_sums), speakers in batches:
            counts.index_add_(0, speakers, more_counts)
            sums.index_add_(0, speakers, more_sums)
        return self.changed(counts=counts, sums=sums)

    def without(self, speaker: int) -> Self:
        kept = torch.arange(self.speakers, device=self.sums.device) != speaker
        model = self.with_cohort(self.owners != speaker)
        owners = model.owners - (model.owners > speaker).long()
        return model.changed(counts=self.counts[kept], sums=self.sums[kept], owners=owners)

    def with_cohort(self, kept: Tensor) -> Self:
        """A model with only these rows of the cohort."""
        return self.changed(
            **{name: self.get_buffer(name)[kept] for name in ("cohort", "cohort_frames", "owners")}
        )

    def emptied(self) -> Self:
        """The background alone. Speakers who are in the cohort stay there without a name."""
        return self.changed(
            counts=self.counts[:0].clone(),
            sums=self.sums[:0].clone(),
            owners=torch.full_like(self.owners, NOBODY),
        )

    def threshold(self, false_accept: float, among: int) -> float | None:
        """None where the cohort is too small to tell how strangers score."""
        require(0 < false_accept < 1, f"false_accept={false_accept}: must be between 0 and 1")
        if len(self.cohort) < _LEAST_COHORT:
            return None
        return self._prepared().strangers.threshold(false_accept, max(among, 1))

    def _embed(self, counts: Tensor, sums: Tensor, unwanted: _Unwanted) -> tuple[Tensor, Tensor]:
        vectors = self.streams.supervectors(counts, sums, self.relevance)
        return self._project(vectors, counts[:, 0].sum(1), unwanted)

    def _project(
        self, vectors: Tensor, frames: Tensor, unwanted: _Unwanted
    ) -> tuple[Tensor, Tensor]:
        """Supervectors of so many frames as vectors whose products are the cosines to normalise.

        Also gives the share of each one's energy that lay in the rooms' directions.
        """
        nuisances, rooms = unwanted
        vectors = vectors - self.centre
        parts = vectors @ rooms.T
        shares = parts.square().sum(1) / vectors.norm(dim=1).square().clamp_min(1e-12)
        vectors.addmm_(parts, rooms, alpha=-1)
        vectors.addmm_(vectors @ nuisances.T * self.damping, nuisances, alpha=-1)
        growth = (frames.clamp(_FEWEST_FRAMES, _MOST_FRAMES) / _USUAL_FRAMES) ** _GROWTH
        return normalize(vectors).div_(growth.unsqueeze(1)), shares

    def _prepared(self) -> _Prepared:
        """Made on first use, since enrolling and removing need none of it."""
        if self._kept is None or self._kept.voices.device != self.sums.device:
            self._kept = self._prepare()
        return self._kept

    @no_autocast()
    def _prepare(self) -> _Prepared:
        unwanted = _Unwanted(normalize(self.nuisances.float()), normalize(self.rooms.float()))
        cohort = unpacked(self.cohort, len(self.centre))
        cohort, _ = self._project(cohort, self.cohort_frames, unwanted)
        voices = self.sums.new_empty(self.speakers, len(self.centre))
        in_rooms = self.sums.new_empty(self.speakers)
        for at in range(0, self.speakers, BLOCK):
            rows = slice(at, at + BLOCK)
            voices[rows], in_rooms[rows] = self._embed(self.counts[rows], self.sums[rows], unwanted)
        speakers = torch.arange(self.speakers, device=voices.device)
        norm = Norm.of(voices @ cohort.T, self.owners != speakers.unsqueeze(1))

        some = slice(None, None, 1 + self.speakers // _MOST_COMPARED)
        theirs = Norm(norm.centres[some], norm.spreads[some])
        scores = normalised(voices[some] @ voices[some].T, theirs, theirs)
        outside = bool((self.owners == NOBODY).all())
        usual = _OVER_COHORT / max(len(cohort), 1) + _BOTH_OUTSIDE * outside
        strangers = Strangers.among(scores, usual).beside(
            in_rooms, self.streams.pauses(self.counts)
        )
        return _Prepared(unwanted, cohort, voices, norm, strangers)


def _forget_prepared(model: Supervectors, _: object) -> None:
    model._kept = None
