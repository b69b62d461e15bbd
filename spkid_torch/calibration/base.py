"""What every calibrator answers, and what it is told. All its tensors are on the CPU."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from spkid_torch.errors import require
from spkid_torch.parts import Part

TYPICAL_SECONDS = torch.tensor([3.0], dtype=torch.float32)
"""The clip that a model's one quoted threshold is for."""


class Roster(NamedTuple):
    """What a model knows of its enrolled speakers. Each tensor is `(speakers,)`."""

    frames: Tensor
    """How much speech each has."""
    consistency: Tensor
    """The mean score of their clips for each other, or NaN where that is not known."""
    likeness: Tensor
    """Their mean score for the other speakers, which are impostor scores."""
    others: Tensor
    """How many others that is over."""
    spread: Tensor
    """The standard deviation of all such scores."""
    traits: Tensor
    """`(speakers, 3)`: signs of an unusual channel, where the scorer and encoder have any."""
    cohort: int = 0
    """The size of the S-norm cohort."""

    @classmethod
    def plain(cls, speakers: int) -> Self:
        zeros = torch.zeros(speakers, dtype=torch.float32)
        return cls(zeros + 1, zeros.div(0), zeros, zeros, zeros, zeros[:, None].expand(-1, 3))


class Calibrator(Part, name="closed set"):
    """This one has no threshold, so the best speaker is always named."""

    clips: Sequence[str] = ()
    """The digests of the impostors' audio, where a user calibrated it."""
    unlike = alike = 0.0
    """A score that one voice seldom falls to, and one that impostors seldom reach."""

    def thresholds(
        self, roster: Roster, seconds: Tensor, false_accept: float, among: int
    ) -> Tensor | None:
        """`(clips, speakers)`: what this share of impostors pass for any of `among` speakers.

        `seconds` is each clip's speech.
        """
        return None

    def probabilities(
        self, roster: Roster, seconds: Tensor, scores: Tensor, among: int
    ) -> Tensor | None:
        """That each clip is each speaker's, where it is as likely an impostor's as not."""
        return None

    def typical(self, roster: Roster, false_accept: float, among: int) -> float | None:
        """The threshold for the median speaker and a typical clip."""
        thresholds = self.thresholds(roster, TYPICAL_SECONDS, false_accept, among)
        return None if thresholds is None else float(thresholds[0, roster.frames > 0].median())

    def built_in(self) -> "Calibrator":
        """The one that the model came with."""
        return self

    def remove(self, speaker: int) -> Self:
        return self


def check_rate(false_accept: float) -> None:
    require(
        1e-9 <= false_accept < 1,
        f"the false-accept rate is {false_accept}; give a fraction from 1e-9 to under 1,"
        " such as 0.05",
    )
