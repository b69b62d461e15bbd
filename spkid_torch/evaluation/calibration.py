"""Thresholds that accept a chosen share of strangers."""

import math
from dataclasses import dataclass
from typing import Self

from torch import Tensor

from spkid_torch.errors import require
from spkid_torch.models import SpeakerModel

_KEPT = 2000


def check_rate(false_accept: float) -> None:
    require(
        1e-9 <= false_accept < 1,
        f"the false-accept rate is {false_accept}; give a fraction from 1e-9 to under 1,"
        " such as 0.05",
    )


@dataclass(frozen=True)
class Calibration:
    """How a user's own strangers scored, in rising order."""

    best: list[float]
    """Each clip's best score, which is what `identify` judges."""
    single: list[float]
    """Scores against one speaker, which is what `verify` judges."""
    speakers: int
    """The number enrolled at the time."""
    clips: list[str]
    """The digests of the strangers' audio."""

    @classmethod
    def fit(cls, scores: Tensor, clips: list[str]) -> Self:
        """From `(clips, speakers)`. Large sets are kept as evenly spaced order statistics."""

        def thinned(values: Tensor) -> list[float]:
            stride = math.ceil(len(values) / _KEPT)
            return values.sort(descending=True).values[stride - 1 :: stride].flip(0).tolist()

        return cls(thinned(scores.amax(1)), thinned(scores.flatten()), scores.shape[1], clips)

    def threshold(self, model: SpeakerModel, false_accept: float, claimed: bool) -> float:
        """The score that one more stranger passes with at most this probability."""
        scores = self.single if claimed else self.best
        passing = math.floor(false_accept * (len(scores) + 1) + 1e-9)
        require(
            passing > 0,
            f"a false-accept rate of {false_accept:g} needs {math.ceil(1 / false_accept) - 1}"
            f" strangers' scores, and there are {len(scores)}; calibrate on more clips (copies"
            " count once), or give a higher rate",
        )
        now, then = (model.threshold(false_accept, n) for n in (model.speakers, self.speakers))
        # More enrolled speakers give a stranger more chances.
        return scores[-passing] + (0 if claimed or now is None or then is None else now - then)
