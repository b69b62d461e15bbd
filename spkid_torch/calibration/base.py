"""What every calibrator answers, and what it is told."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from spkid_torch.errors import require
from spkid_torch.parts import Part


class Roster(NamedTuple):
    """What a model knows of its enrolled speakers, on the CPU."""

    speakers: int
    pairs: Tensor = torch.empty(0)
    """Their scores for each other, which are impostor scores. Many speakers are sampled."""
    cohort: int = 0
    """The size of the S-norm cohort."""
    outside: bool = True
    """Whether none of them is in it."""
    channel: Tensor = torch.empty(0)
    """The share of each one's energy that NAP took for the channel's."""
    pauses: Tensor = torch.empty(0)
    """How far each one's share of quiet frames lies above the UBM's."""


class Calibrator(Part, name="closed set"):
    """This one has no threshold, so the best speaker is always named."""

    clips: Sequence[str] = ()
    """The digests of the impostors' audio, where a user calibrated it."""

    def threshold(self, roster: Roster, false_accept: float, among: int) -> float | None:
        """The score that this share of impostors pass for any of `among` speakers."""
        return None

    def built_in(self) -> "Calibrator":
        """The one that the model came with."""
        return self


def check_rate(false_accept: float) -> None:
    require(
        1e-9 <= false_accept < 1,
        f"the false-accept rate is {false_accept}; give a fraction from 1e-9 to under 1,"
        " such as 0.05",
    )
