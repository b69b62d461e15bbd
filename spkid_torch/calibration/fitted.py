"""Thresholds from a regression for impostors' scores. `experiments/calibrator.py` fits it."""

import json
import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from statistics import NormalDist
from typing import Any, Self

import torch
from torch import Tensor

from spkid_torch.calibration.base import Calibrator, Roster

SHIPPED = Path(__file__).with_name("fitted.json")

_LEAST_COHORT = 8


class Fitted(Calibrator, name="fitted"):
    """An impostor scores `unit (μ + σ z)`, where μ and log σ are linear in `predictors`.

    Args:
        unit: a typical impostor spread, which makes the numbers alike for any scorer.
        weights: μ's and log σ's, on the speaker's predictors and then on the clip's length.
        odds: the log odds of a match, on its z, 1 and the log of the number of speakers.
        cohort: the size of the S-norm cohort that it was fitted with, or 0.
        skew: how far the upper tail reaches beyond the normal's, as κ in `z + κ (z² - 1)`.
    """

    def __init__(
        self,
        unit: float,
        weights: Sequence[Sequence[float]],
        odds: Sequence[float],
        unlike: float,
        alike: float,
        cohort: int,
        skew: float = 0.0,
    ) -> None:
        super().__init__()
        self.unit, self.weights, self.odds, self.skew = unit, weights, odds, skew
        self.unlike, self.alike, self.cohort = unlike, alike, cohort

    @classmethod
    def shipped(cls, name: str) -> Self:
        return cls(**_shipped()[name])

    def thresholds(
        self, roster: Roster, seconds: Tensor, false_accept: float, among: int
    ) -> Tensor | None:
        if (found := self._impostors(roster, seconds)) is None:
            return None
        return found[0] + found[1] * deviations(false_accept, among, self.skew)

    def probabilities(
        self, roster: Roster, seconds: Tensor, scores: Tensor, among: int
    ) -> Tensor | None:
        if (found := self._impostors(roster, seconds)) is None:
            return None
        slope, offset, crowd = self.odds
        return (slope * (scores - found[0]) / found[1] + offset + crowd * math.log(among)).sigmoid()

    def _impostors(self, roster: Roster, seconds: Tensor) -> tuple[Tensor, Tensor] | None:
        if self.cohort and roster.cohort < _LEAST_COHORT:
            return None
        weights = torch.tensor(self.weights, dtype=torch.float32)
        mean, spread = impostors(weights, predictors(roster, self.unit), seconds)
        if self.cohort:  # A UBM is centred on its cohort, so the fewer they are, the less alike.
            mean = mean + 10 * max(1 / roster.cohort - 1 / self.cohort, 0)
        return self.unit * mean, self.unit * spread


def predictors(roster: Roster, unit: float) -> Tensor:
    """`(speakers, 12)`. Speakers' likeness to each other counts for more, the more they are.

    Until then, clips that are very consistent tell of a voice type or channel that others share.
    """
    trust, sure = roster.others / (roster.others + 3), roster.others / (roster.others + 10)
    known = roster.consistency.isfinite().float()
    consistency = (roster.consistency / unit - 7).nan_to_num(0).clamp(-4, 8) / 2
    likeness, heard = roster.likeness / unit, roster.frames > 0
    overall = likeness[heard].mean() if heard.any() else 0
    amount = (roster.frames.clamp(200, 3000) / 1000).log()
    doubt = (1 - trust).unsqueeze(1)
    return torch.cat(
        [
            torch.stack([trust, trust * likeness, trust * overall, sure * roster.spread / unit], 1),
            torch.stack([torch.ones_like(amount), amount, doubt[:, 0] * amount], 1),
            doubt * torch.stack([consistency, 1 - known], 1),
            doubt * roster.traits,
        ],
        1,
    )


def impostors(weights: Tensor, predictors: Tensor, seconds: Tensor) -> tuple[Tensor, Tensor]:
    """μ and σ, `(..., clips, speakers)`, from `(..., speakers, 12)` and `(..., clips)`."""
    length = (seconds.clamp(0.5, 8) / 3).log()[..., None, None]
    both = (predictors @ weights[:, :-1].T).unsqueeze(-3) + length * weights[:, -1]
    return both[..., 0], both[..., 1].clamp(-2, 2).exp()


def deviations(false_accept: float, among: int, skew: float) -> float:
    """The z that the best of so many standard scores passes with this probability."""
    z = -NormalDist().inv_cdf(-math.expm1(math.log1p(-false_accept) / max(among, 1)))
    return z + skew * (max(z, 0) ** 2 - 1)


@cache
def _shipped() -> dict[str, Any]:
    return json.loads(SHIPPED.read_bytes())
