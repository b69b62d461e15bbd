"""What cosines mean beside those of other voices: their normalisation, and a stranger's score."""

import math
from statistics import NormalDist
from typing import NamedTuple, Self

import torch
from torch import Tensor

# A cohort of a few speakers says little about spread, so some typical cosines are counted in.
_PRIOR_COSINES = 4
_PRIOR_SPREAD = 0.03

_PRIOR_PAIRS = 10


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
    """The normal distribution of a stranger's score for one enrolled speaker."""

    mean: float
    spread: float

    @classmethod
    def among(cls, scores: Tensor, usual: float) -> Self:
        """Judge by the enrolled speakers' scores for each other, `(speakers, speakers)`.

        A microphone or a room that the cohort lacks makes all who use it sound alike. Strangers
        are taken to share it, as far as the enrolled speakers' likeness is beyond chance.
        """
        speakers = len(scores)
        if speakers < 2:
            return cls(usual, 1.0)
        first, second = torch.triu_indices(speakers, speakers, 1, device=scores.device)
        pairs = scores[first, second]
        error = math.sqrt(1 / len(pairs))
        scatter = float((pairs - pairs.mean()).square().sum())
        variance = (scatter + _PRIOR_PAIRS) / (len(pairs) - 1 + _PRIOR_PAIRS)
        return cls(max(usual, float(pairs.mean()) - error), math.sqrt(max(variance, 1.0)))

    def threshold(self, false_accept: float, among: int) -> float:
        """What the best of `among` independent scores passes with probability `false_accept`."""
        each = -math.expm1(math.log1p(-false_accept) / among)
        return self.mean - self.spread * NormalDist().inv_cdf(each)
