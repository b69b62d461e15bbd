"""Thresholds from the scores of a user's own impostors."""

import math
from typing import Self

from torch import Tensor

from spkid_torch.calibration.base import Calibrator, Roster
from spkid_torch.errors import require

_KEPT = 2000


class Empirical(Calibrator, name="empirical"):
    """Holds impostor scores in rising order.

    Args:
        best: each clip's best score, which is what `identify` judges.
        single: scores for one speaker, which is what `verify` judges.
        speakers: the number enrolled at the time.
    """

    def __init__(
        self,
        prior: Calibrator,
        best: list[float],
        single: list[float],
        speakers: int,
        clips: list[str],
    ) -> None:
        super().__init__()
        self.prior, self.best, self.single = prior, best, single
        self.speakers, self.clips = speakers, clips

    @classmethod
    def fit(cls, prior: Calibrator, scores: Tensor, clips: list[str]) -> Self:
        """From `(clips, speakers)`. Large sets are kept as evenly spaced order statistics."""

        def thinned(values: Tensor) -> list[float]:
            stride = math.ceil(len(values) / _KEPT)
            return values.sort(descending=True).values[stride - 1 :: stride].flip(0).tolist()

        best, single = thinned(scores.amax(1)), thinned(scores.flatten())
        return cls(prior, best, single, scores.shape[1], clips)

    def built_in(self) -> Calibrator:
        return self.prior

    def threshold(self, roster: Roster, false_accept: float, among: int) -> float:
        """The score that one more impostor passes with at most this probability."""
        scores, then = (self.single, 1) if among == 1 else (self.best, self.speakers)
        passing = math.floor(false_accept * (len(scores) + 1) + 1e-9)
        require(
            passing > 0,
            f"a false-accept rate of {false_accept:g} needs {math.ceil(1 / false_accept) - 1}"
            f" strangers' scores, and there are {len(scores)}; calibrate on more clips (copies"
            " count once), or give a higher rate",
        )
        # More enrolled speakers give an impostor more chances.
        now, before = (self.prior.threshold(roster, false_accept, n) or 0 for n in (among, then))
        return scores[-passing] + now - before
