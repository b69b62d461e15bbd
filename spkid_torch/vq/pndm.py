"""The partition-normalised distance measure (Fan and Rosca, Section 1.2)."""

from dataclasses import dataclass

from torch import Tensor

from spkid_torch.kernels import Statistics
from spkid_torch.models.stage import Report, Stage, Training
from spkid_torch.vq.model import Codebooks

_FLOOR = 1e-3
"""The least variance of a cell, as a fraction of its speaker's."""


@dataclass(frozen=True)
class PNDM(Stage, name="pndm"):
    """Weights each cell's dimensions by their inverse variances."""

    shrinkage: float = 20.0
    """The frames' worth of the speaker's typical cell that each variance takes in. Paper: 0."""

    def __post_init__(self) -> None:
        self.check("shrinkage", self.shrinkage >= 0, "0 or more")

    def step(self, training: Training, index: int) -> Report:
        books, speech = training.current(Codebooks), training.speech
        variances = cell_variances(speech.accumulate(books.form()), self.shrinkage)
        books.update(weights=partition_weights(variances.maximum(_FLOOR * speech.spread)))
        return {}


def cell_variances(cells: Statistics, shrinkage: float) -> Tensor:
    """Equation 3, shrunk toward the speaker's typical cell, which stands in under two frames."""
    counts = cells.counts.unsqueeze(-1)
    scatter = counts * cells.variances()
    typical = scatter.sum(1, keepdim=True) / counts.sum(1, keepdim=True)
    shrunk = (scatter + shrinkage * typical) / (counts + shrinkage).clamp_min(1)
    return shrunk.where(counts >= 2, typical)


def partition_weights(variances: Tensor) -> Tensor:
    """Equation 6: inverse variances whose geometric mean in each cell is 1."""
    return variances.log().mean(-1, keepdim=True).exp() / variances
