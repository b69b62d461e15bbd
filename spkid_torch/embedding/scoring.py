"""Scorers: the plain cosine, and the cosine after NAP with S-norm against a cohort."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from spkid_torch.embedding.directions import packed, unpacked
from spkid_torch.parts import Part

NOBODY = -1
"""The owner of a cohort vector whose speaker is not enrolled."""

# A cohort of a few speakers says little about spread, so some typical cosines are counted in.
_PRIOR_COSINES, _PRIOR_SPREAD = 4, 0.03

# More speech leaves less noise in a supervector, and all its cosines grow by about this power of
# its frames. Undoing that lets one threshold serve short and long clips.
_GROWTH = 0.22
_FEWEST_FRAMES, _TYPICAL_FRAMES, _MOST_FRAMES = 100, 300, 6000


class Vectors(NamedTuple):
    """Embeddings that are ready to be compared, a row each."""

    values: Tensor
    centres: Tensor
    """The mean of each one's cosines with the cohort."""
    spreads: Tensor
    """Their standard deviation."""
    channel: Tensor
    """The share of each one's energy that lay in the channel's directions."""

    def rows(self, rows: Tensor | slice) -> "Vectors":
        return Vectors(*(each[rows] for each in self))


class Cosine(Part, name="cosine"):
    """It has no cohort, so nothing in it depends on who is enrolled."""

    normalisation = "none, since they are cosines"
    twin = 0.55
    """A pair of speakers so far above the median pair is one voice under two names."""
    names: Sequence[str] = ()
    """Whose each cohort vector is, where that is known."""

    def prepare(self, embeddings: Tensor, lengths: Tensor, speakers: Tensor | None) -> Vectors:
        """Embeddings of so many frames, which may be those of enrolled `speakers`."""
        zeros = embeddings.new_zeros(len(embeddings))
        return Vectors(embeddings, zeros, zeros + 1, zeros)

    def forward(self, tests: Vectors, voices: Vectors) -> Tensor:
        """Scores, `(tests, voices)`."""
        return tests.values @ voices.values.T

    def owned_by(self, names: Sequence[str]) -> Self:
        """The scorer for a model whose speakers have these names."""
        return self

    def remove(self, speaker: int) -> Self:
        return self

    def renamed(self, old: str, new: str | None) -> Self:
        """None takes that person's vectors out of the cohort."""
        return self


class Centred(Cosine, name="centred cosine"):
    """Takes out what all voices in some channel share."""

    centre: Tensor

    def __init__(self, centre: Tensor) -> None:
        super().__init__()
        self.register_buffers(centre=centre)

    def prepare(self, embeddings: Tensor, lengths: Tensor, speakers: Tensor | None) -> Vectors:
        return super().prepare(normalize(embeddings - self.centre), lengths, speakers)


class SNorm(Cosine, name="snorm"):
    """Nuisance attribute projection (NAP), the cosine, and symmetric normalisation (S-norm)."""

    normalisation = "S-norm against the cohort"
    twin = 5.0

    centre: Tensor
    """`(length,)`: the mean embedding."""
    channels: Tensor
    """`(channels, length)`, int8: directions in which echo and noise move a clip. All go."""
    nuisances: Tensor
    """`(nuisances, length)`, int8: directions in which one speaker's clips differ."""
    damping: Tensor
    """`(nuisances,)`: the fraction of each that is removed."""
    cohort: Tensor
    """`(cohort, length)`, `packed`: other speakers' embeddings."""
    lengths: Tensor
    """`(cohort,)`: the frames that each was made of."""
    owners: Tensor
    """`(cohort,)`: the enrolled speaker that each belongs to, or `NOBODY`."""

    def __init__(
        self,
        centre: Tensor,
        channels: Tensor,
        nuisances: Tensor,
        damping: Tensor,
        cohort: Tensor,
        lengths: Tensor,
        owners: Tensor,
        names: Sequence[str],
    ) -> None:
        super().__init__()
        self.register_buffers(centre=centre, channels=channels, nuisances=nuisances)
        self.register_buffers(damping=damping, cohort=cohort, lengths=lengths, owners=owners)
        self.names = names

    @classmethod
    def blank(cls, centre: Tensor) -> Self:
        """One without directions or a cohort."""
        none = centre.new_zeros(0, len(centre))
        channels, nuisances, row = none.char(), none.char(), none.sum(1)
        return cls(centre, channels, nuisances, row, packed(none), row.clone(), row.long(), [])

    def prepare(self, embeddings: Tensor, lengths: Tensor, speakers: Tensor | None) -> Vectors:
        channels, nuisances, cohort = self.derived(self._unpacked)
        values, shares = self._projected(embeddings, lengths, channels, nuisances)
        cosines = values @ cohort.T
        counted = torch.ones_like(cosines) if speakers is None else self.owners != speakers[:, None]
        count = counted.sum(1) + _PRIOR_COSINES
        centres = (cosines * counted).sum(1) / count
        scatter = ((cosines - centres.unsqueeze(1)) * counted).square().sum(1)
        spreads = ((scatter + _PRIOR_COSINES * _PRIOR_SPREAD**2) / count).sqrt()
        return Vectors(values, centres, spreads, shares)

    def forward(self, tests: Vectors, voices: Vectors) -> Tensor:
        """The mean of the cosine's standard scores as seen from either side."""
        cosines = super().forward(tests, voices)
        by_test = (cosines - tests.centres.unsqueeze(1)) / tests.spreads.unsqueeze(1)
        return (by_test + (cosines - voices.centres) / voices.spreads) / 2

    def owned_by(self, names: Sequence[str]) -> Self:
        numbers = {name: number for number, name in enumerate(names)}
        owners = [numbers.get(name, NOBODY) for name in self.names]
        same = owners == self.owners.tolist()
        return self if same else self.replace(owners=self.owners.new_tensor(owners))

    def remove(self, speaker: int) -> Self:
        scorer = self._keeping((self.owners != speaker).tolist())
        return scorer.replace(owners=scorer.owners - (scorer.owners > speaker).long())

    def renamed(self, old: str, new: str | None) -> Self:
        if new is None:
            return self._keeping([each != old for each in self.names])
        return self.replace(names=[new if each == old else each for each in self.names])

    def _keeping(self, flags: list[bool]) -> Self:
        kept = self.owners.new_tensor(flags) > 0
        rows = {name: self.get_buffer(name)[kept] for name in ("cohort", "lengths", "owners")}
        return self.replace(**rows, names=list(compress(self.names, flags)))

    def _unpacked(self) -> tuple[Tensor, Tensor, Tensor]:
        channels, nuisances = normalize(self.channels.float()), normalize(self.nuisances.float())
        cohort = unpacked(self.cohort, len(self.centre))
        return channels, nuisances, self._projected(cohort, self.lengths, channels, nuisances)[0]

    def _projected(
        self, embeddings: Tensor, lengths: Tensor, channels: Tensor, nuisances: Tensor
    ) -> tuple[Tensor, Tensor]:
        vectors = embeddings - self.centre
        parts = vectors @ channels.T
        shares = parts.square().sum(1) / vectors.norm(dim=1).square().clamp_min(1e-12)
        vectors.addmm_(parts, channels, alpha=-1)
        vectors.addmm_(vectors @ nuisances.T * self.damping, nuisances, alpha=-1)
        growth = (lengths.clamp(_FEWEST_FRAMES, _MOST_FRAMES) / _TYPICAL_FRAMES) ** _GROWTH
        return normalize(vectors).div_(growth.unsqueeze(1)), shares
