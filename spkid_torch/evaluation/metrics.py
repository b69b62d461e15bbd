"""Measures of identification and verification."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

_Z = 1.959964  # The normal quantile for 95%.
TARGET_PRIOR = 0.01


def wilson_interval(right: float, total: int) -> tuple[float, float]:
    """The 95% confidence interval of a proportion."""
    centre, spread = right + _Z**2 / 2, _Z * math.sqrt(right * (total - right) / total + _Z**2 / 4)
    low, high = ((centre + side * spread) / (total + _Z**2) for side in (-1, 1))
    return (low if right else 0.0), (high if right < total else 1.0)  # Exactly, despite rounding.


def sign_test(wins: int, losses: int) -> float:
    """The exact two-sided p-value of so uneven an outcome. On paired clips it is McNemar's test."""
    from scipy.stats import binomtest  # Slow to import.

    return float(binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0


def ranks(scores: Tensor, labels: Tensor) -> Tensor:
    """The true speaker's place for each row, from 1. A tie goes to the first, as in `argmax`."""
    own, speakers = scores.gather(1, labels.unsqueeze(1)), torch.arange(scores.shape[1])
    earlier = speakers.to(labels.device) < labels.unsqueeze(1)
    return 1 + ((scores > own) | ((scores == own) & earlier)).sum(1)


def cumulative_match(places: Tensor, speakers: int) -> Tensor:
    """The CMC curve `(speakers,)`: the share of clips whose speaker is among the best 1, 2, ..."""
    return (places - 1).bincount(minlength=speakers).cumsum(0).double() / len(places)


def holm(values: Sequence[float]) -> list[float]:
    """P-values, corrected for being so many."""
    corrected, highest = list(values), 0.0
    for place, at in enumerate(sorted(range(len(values)), key=values.__getitem__)):
        corrected[at] = highest = max(highest, min((len(values) - place) * values[at], 1))
    return corrected


def cllr(probabilities: Tensor, targets: Tensor) -> float:
    """The cost in bits of probabilities that assume even odds. Knowing nothing costs 1."""
    costs = (
        -probabilities.double().where(targets, 1 - probabilities.double()).clamp_min(1e-9).log2()
    )
    return float(costs[targets].mean() + costs[~targets].mean()) / 2


def best_calibrated(scores: Tensor, targets: Tensor) -> Tensor:
    """The probabilities, rising with the scores, that have the least Cllr on these trials."""
    from scipy.optimize import isotonic_regression  # Slow to import.

    places = scores.unique(return_inverse=True)[1]
    weights = 1 / targets.long().bincount().double()[targets.long()]
    hits, totals = places.bincount(weights * targets), places.bincount(weights)
    return torch.from_numpy(isotonic_regression(hits / totals, weights=totals).x)[places]


def verification(
    scores: Tensor, labels: Tensor, strangers: Tensor | None = None
) -> "DetCurve | None":
    """Each clip against each speaker as a trial, if that gives any impostor trial."""
    is_target = torch.zeros_like(scores, dtype=torch.bool).scatter_(1, labels.unsqueeze(1), True)
    others = scores[~is_target]
    if not len(others) and strangers is not None:  # One speaker has no impostors but strangers.
        others = strangers.flatten()
    return DetCurve.of(scores[is_target], others) if len(others) else None


def closed_set_figures(scores: Tensor, labels: Tensor) -> dict[str, Any]:
    """From normalised scores `(clips, speakers)`. One that they cannot give is None."""
    right, curve = int((ranks(scores, labels) == 1).sum()), verification(scores, labels)
    return {
        "accuracy": right / len(labels),
        "accuracy_interval": list(wilson_interval(right, len(labels))),
        "eer": curve.equal_error_rate() if curve else None,
        "min_dcf": curve.min_dcf() if curve else None,
    }


class DetCurve(NamedTuple):
    """The DET curve: error rates as the threshold falls from above all scores."""

    false_accepts: Tensor
    misses: Tensor

    @classmethod
    def of(cls, targets: Tensor, others: Tensor) -> "DetCurve":
        """The curve turns only at a target's score, so it is taken just above and at each."""
        targets, others = targets.sort().values, others.sort().values
        corners = targets.unique().flip(0)

        def below(scores: Tensor) -> Tensor:
            counts = [torch.searchsorted(scores, corners, right=right) for right in (True, False)]
            shares = torch.stack(counts, 1).flatten().double() / len(scores)
            return torch.cat([shares.new_ones(1), shares, shares.new_zeros(1)])

        return cls(1 - below(others), below(targets))

    def equal_error_rate(self) -> float:
        gaps = self.misses - self.false_accepts
        after = int((gaps > 0).sum())
        way = gaps[after - 1] / (gaps[after - 1] - gaps[after])
        return float(self.misses[after - 1].lerp(self.misses[after], way))

    def min_dcf(self) -> float:
        """minDCF with equal costs at `TARGET_PRIOR`, relative to rejecting everyone."""
        return float((self.misses + self.false_accepts * (1 / TARGET_PRIOR - 1)).min())
