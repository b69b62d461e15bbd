"""What cosines mean beside those of other voices: their normalisation, and a stranger's score."""

import math
from statistics import NormalDist
from typing import NamedTuple, Self

import torch
from torch import Tensor

# A cohort of a few speakers says little about spread, so some typical cosines are counted in.
_PRIOR_COSINES = 4
_PRIOR_SPREAD = 0.03

# A few pairs say little about spread either. It grows with their likeness, up to a point.
# The pairs may soon widen that guess, but only slowly narrow it.
_PRIOR_PAIRS = 4, 20
_SPREAD_BY_LIKENESS, _WIDEST_PRIOR = 0.28, 1.7

_SAME_PERSON = 5  # A pair so many spreads above the others is one voice under two names.

# How a stranger's mean score rises with signs that an enrolled voice holds much of its room.
_BY_ROOM, _CLEAN_SHARE = 10, 0.09
_BY_PAUSES = 40
_MOST_RISE = 2.5

# How far each distribution's upper tail reaches beyond the normal's, as κ in z + κ (z² - 1).
# The enrolled speakers' needs less, since what makes some voices alike is in its spread.
_USUAL_SKEW, _ENROLLED_SKEW = 0.07, 0.02


class Norm(NamedTuple):
    """The mean and the standard deviation of each vector's cosines with the cohort, `(rows, 1)`."""

    centres: Tensor
    spreads: Tensor

    @classmethod
    def of(cls, cosines: Tensor, counted: Tensor) -> Self:
        """`cosines` is `(rows, cohort)`, and `counted` broadcasts to it."""
        count = counted.sum(-1, keepdim=True) + _PRIOR_COSINES
        centres = (cosines * counted).sum(1, keepdim=True) / count
        scatter = ((cosines - centres) * counted).square().sum(1, keepdim=True)
        return cls(centres, ((scatter + _PRIOR_COSINES * _PRIOR_SPREAD**2) / count).sqrt())


def normalised(cosines: Tensor, rows: Norm, columns: Norm) -> Tensor:
    """Symmetric normalisation: the mean of the standard scores as seen from either side."""
    by_row = (cosines - rows.centres) / rows.spreads
    return (by_row + (cosines - columns.centres.T) / columns.spreads.T) / 2


class Strangers(NamedTuple):
    """How a stranger scores for one enrolled speaker.

    A microphone or a room that the cohort lacks makes all who use it sound alike. So strangers
    are taken to score as they usually do, or as the enrolled do for each other if that is higher.
    """

    usual: float
    """The usual mean. The usual standard deviation is 1."""
    mean: float
    spread: float

    @classmethod
    def among(cls, scores: Tensor, usual: float) -> Self:
        """`scores` are the enrolled speakers' for each other, `(speakers, speakers)`."""
        if len(scores) < 2:
            return cls(usual, usual, 1.0)
        pairs = scores[torch.ones_like(scores, dtype=torch.bool).triu(1)]
        median = float(pairs.median())
        pairs = pairs[pairs < median + _SAME_PERSON * _prior_spread(median - usual)]
        mean, scatter = float(pairs.mean()), float((pairs - pairs.mean()).square().sum())
        prior = _prior_spread(mean - usual)
        variance = max((scatter + n * prior**2) / (len(pairs) - 1 + n) for n in _PRIOR_PAIRS)
        return cls(usual, mean, math.sqrt(variance))

    def beside(self, in_rooms: Tensor, pauses: Tensor) -> Self:
        """Allow for strangers in an enrolled speaker's own room. Both signs are `(speakers,)`.

        The rise fades as more are enrolled, whose likeness then shows if they share a room.
        """
        rises = torch.maximum(_BY_ROOM * (in_rooms - _CLEAN_SHARE), _BY_PAUSES * pauses)
        rise = float(rises.clamp(0, _MOST_RISE).sum()) / max(len(rises), 1) ** 2
        return self._replace(usual=self.usual + rise)

    def threshold(self, false_accept: float, among: int) -> float:
        """What the best of `among` scores passes with probability `false_accept`."""
        z = -NormalDist().inv_cdf(-math.expm1(math.log1p(-false_accept) / among))
        tail = max(z, 0) ** 2 - 1
        usual = self.usual + z + _USUAL_SKEW * tail
        return max(usual, self.mean + self.spread * (z + _ENROLLED_SKEW * tail))


def _prior_spread(likeness: float) -> float:
    return min(1 + _SPREAD_BY_LIKENESS * max(likeness, 0), _WIDEST_PRIOR)
