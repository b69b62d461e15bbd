"""Thresholds for S-normalised scores, from a model of the impostor distribution."""

import math
from statistics import NormalDist

import torch
from torch import Tensor

from spkid_torch.calibration.base import Calibrator, Roster

_LEAST_COHORT = 8

# An impostor's mean score. The UBM is centred on the cohort, so its voices are less alike than
# others, the more so the fewer they are. Two that are both outside it are alike in that.
_OVER_COHORT, _BOTH_OUTSIDE = 10, 0.27

# A few pairs say little about spread. It grows with their likeness, up to a point.
# The pairs may soon widen that guess, but only slowly narrow it.
_PRIOR_PAIRS = 4, 20
_SPREAD_BY_LIKENESS, _WIDEST_PRIOR = 0.28, 1.7

_SAME_PERSON = 5  # A pair so many spreads above the others is one voice under two names.

# How an impostor's mean score rises with signs that an enrolled voice holds much of its room.
_BY_CHANNEL, _CLEAN_SHARE, _BY_PAUSES, _MOST_RISE = 10, 0.09, 40, 2.5

# How far each distribution's upper tail reaches beyond the normal's, as κ in z + κ (z² - 1).
_PRIOR_SKEW, _ENROLLED_SKEW = 0.07, 0.02


class Parametric(Calibrator, name="parametric"):
    """Impostors score as the cohort predicts, or as the enrolled do for each other if higher."""

    def threshold(self, roster: Roster, false_accept: float, among: int) -> float | None:
        if roster.cohort < _LEAST_COHORT:
            return None
        prior = _OVER_COHORT / roster.cohort + _BOTH_OUTSIDE * roster.outside
        mean, spread = _moments(roster.pairs, prior)
        signs = _BY_CHANNEL * (roster.channel - _CLEAN_SHARE), _BY_PAUSES * roster.pauses
        rise = (
            float(torch.maximum(*signs).clamp(0, _MOST_RISE).sum()) / max(roster.speakers, 1) ** 2
        )
        z = -NormalDist().inv_cdf(-math.expm1(math.log1p(-false_accept) / max(among, 1)))
        tail = max(z, 0) ** 2 - 1
        return max(
            prior + rise + z + _PRIOR_SKEW * tail, mean + spread * (z + _ENROLLED_SKEW * tail)
        )


def _moments(pairs: Tensor, prior: float) -> tuple[float, float]:
    def guess(mean: float) -> float:
        return min(1 + _SPREAD_BY_LIKENESS * max(mean - prior, 0), _WIDEST_PRIOR)

    if not len(pairs):
        return prior, 1.0
    median = float(pairs.median())
    pairs = pairs[pairs < median + _SAME_PERSON * guess(median)]
    mean, scatter = float(pairs.mean()), float((pairs - pairs.mean()).square().sum())
    variances = ((scatter + n * guess(mean) ** 2) / (len(pairs) - 1 + n) for n in _PRIOR_PAIRS)
    return mean, math.sqrt(max(variances))
