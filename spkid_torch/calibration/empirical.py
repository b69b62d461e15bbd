"""Thresholds from the scores of a user's own impostors."""

import math
from typing import Self

import torch
from torch import Tensor

from spkid_torch.calibration.base import Calibrator, Roster
from spkid_torch.errors import require

_KEPT = 2000


class Empirical(Calibrator, name="empirical"):
    """Holds impostor scores in rising order. Its `prior` says how they move for other clips.

    Args:
        best: each clip's best score, which is what `identify` judges.
        single: scores for any one speaker.
        speakers: the number enrolled at the time.
        seconds: the median clip's speech.
        own: a row of scores for each of the first speakers, which is what `verify` judges.
    """

    own: Tensor

    def __init__(
        self,
        prior: Calibrator,
        best: list[float],
        single: list[float],
        speakers: int,
        clips: list[str],
        seconds: float = 3.0,
        own: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.prior, self.best, self.single = prior, best, single
        self.speakers, self.clips, self.seconds = speakers, clips, seconds
        self.register_buffers(own=torch.empty(0, 0, dtype=torch.float32) if own is None else own)

    @classmethod
    def fit(
        cls,
        prior: Calibrator,
        roster: Roster,
        scores: Tensor,
        seconds: Tensor,
        clips: list[str],
        false_accept: float,
    ) -> Self:
        """From `(clips, speakers)`. Large sets are kept as evenly spaced order statistics."""
        typical, speakers = seconds.median(), scores.shape[1]

        def as_if_typical(among: int) -> Tensor:
            """Less what each clip's length adds to its threshold."""
            lengths = torch.cat([typical[None], seconds])
            expected = prior.thresholds(roster, lengths, false_accept, among)
            return scores if expected is None else scores - (expected[1:] - expected[0])

        def thinned(values: Tensor) -> Tensor:
            stride = math.ceil(len(values) / _KEPT)
            return values.sort(0, descending=True).values[stride - 1 :: stride].flip(0)

        best = thinned(as_if_typical(speakers).gather(1, scores.argmax(1, True))[:, 0]).tolist()
        own = as_if_typical(1)
        single = thinned(own.flatten()).tolist()
        return cls(prior, best, single, speakers, clips, float(typical), thinned(own).T)

    def built_in(self) -> Calibrator:
        return self.prior

    def remove(self, speaker: int) -> Self:
        return self.replace(own=torch.cat([self.own[:speaker], self.own[speaker + 1 :]]))

    def thresholds(
        self, roster: Roster, seconds: Tensor, false_accept: float, among: int
    ) -> Tensor:
        """What one more impostor passes with at most this probability."""
        pooled, then = (self.single, 1) if among == 1 else (self.best, self.speakers)
        thresholds = torch.full_like(roster.frames, pooled[-_passing(false_accept, len(pooled))])
        now = self.prior.thresholds(roster, seconds, false_accept, among)
        before = self.prior.thresholds(
            roster, thresholds.new_tensor([self.seconds]), false_accept, then
        )
        if among == 1 and before is not None:  # For those on whom no impostor was scored.
            thresholds = thresholds.maximum(before[0])
        if among == 1 and len(self.own):
            thresholds[: len(self.own)] = self.own[:, -_passing(false_accept, self.own.shape[1])]
        if now is None or before is None:
            return thresholds.expand(len(seconds), -1)
        return thresholds + (now - before)

    def probabilities(
        self, roster: Roster, seconds: Tensor, scores: Tensor, among: int
    ) -> Tensor | None:
        """The prior's, for scores that are moved as far as its threshold was off."""
        rate = max(0.05, 1 / len(self.best))
        if (expected := self.prior.thresholds(roster, seconds, rate, among)) is None:
            return None
        moved = scores + expected - self.thresholds(roster, seconds, rate, among)
        return self.prior.probabilities(roster, seconds, moved, among)


def _passing(false_accept: float, count: int) -> int:
    passing = math.floor(false_accept * (count + 1) + 1e-9)
    require(
        passing > 0,
        f"a false-accept rate of {false_accept:g} needs {math.ceil(1 / false_accept) - 1}"
        f" strangers' scores, and there are {count}; calibrate on more clips (copies"
        " count once), or give a higher rate",
    )
    return passing
