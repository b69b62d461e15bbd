"""The heuristic weighted distance (Fan and Rosca, Section 2.1)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from spkid_torch.errors import SettingError, require
from spkid_torch.frames import sent
from spkid_torch.models.labelled import Labelled
from spkid_torch.models.stage import Report, Stage, Training
from spkid_torch.vq.model import Codebooks

SLOPES = (0.0, 0.025, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6, 3.2)

TABLE_1 = {
    size: dict(zip(range(30, 100, 10), slopes, strict=True))
    for size, slopes in {
        16: (1.240, 0.903, 0.566, 0.382, 0.199, 0.134, 0.068),
        32: (1.103, 0.803, 0.503, 0.203, 0.153, 0.103, 0.053),
        64: (1.103, 0.803, 0.503, 0.351, 0.199, 0.134, 0.068),
    }.items()
}
"""The paper's c, by S and then D."""


@dataclass(frozen=True)
class HWD(Stage, name="hwd"):
    """Weights the dimensions by a ramp."""

    c: float | str = "search"
    """The ramp's slope: a number, `paper` for Table 1, or `search` on validation speech."""
    ramps: int = 2
    """Equal parts of the vector, each with its own ramp from 1. Paper: 1."""

    def __post_init__(self) -> None:
        known = self.c in ("search", "paper") if isinstance(self.c, str) else self.c >= 0
        self.check("c", known, "search, paper or a number of 0 or more")
        self.check("ramps", self.ramps >= 1, "1 or more")

    @property
    def chooses(self) -> bool:
        return self.c == "search"

    def check_shape(self, size: int | None, dim: int) -> None:
        self.check("ramps", dim % self.ramps == 0, f"a divisor of features.dim={dim}")
        if self.c == "paper" and size:
            paper_slope(size, dim)

    def step(self, training: Training, index: int) -> Report:
        books = training.current(Codebooks)
        _, size, dim = books.codes.shape
        self.check_shape(size, dim)
        if self.c == "search":
            if training.validation is not None:
                training.choices["c"] = search(books, training.validation, self.ramps)
            require("c" in training.choices, "model.c=search: needs validation speech")
            slope = training.choices["c"]
        else:
            given = paper_slope(size, dim) if self.c == "paper" else float(self.c)
            slope = books.origin.new_full((), given)
        books.update(weights=heuristic_weights(slope, dim, self.ramps))
        return {"c": slope}


def heuristic_weights(slope: Tensor, dim: int, ramps: int) -> Tensor:
    """Equation 8."""
    return 1 + slope * (torch.arange(dim, device=slope.device) % (dim // ramps))


def paper_slope(size: int, dim: int) -> float:
    try:
        return TABLE_1[size][dim]
    except KeyError:
        raise SettingError(
            f"model.c=paper: the paper has no c for S={size} and D={dim}; give search or a number"
        ) from None


def search(books: Codebooks, validation: Labelled, ramps: int) -> Tensor:
    """The slope that identifies best. Ties, common among few speakers, go to the widest margin."""
    slopes = sent(torch.tensor(SLOPES, dtype=torch.float32), books.origin.device)
    labels, merits = validation.labels.unsqueeze(1), []
    for slope in slopes:
        weights = heuristic_weights(slope, len(books.origin), ramps)
        errors = -Codebooks(books.codes, weights, books.origin)(validation.frames).double()
        own, rival = errors.gather(1, labels), errors.scatter(1, labels, torch.inf).amin(1, True)
        margins = (1 - own / rival).nan_to_num().clamp(-0.4, 0.4)
        merits.append((own < rival).sum() + margins.mean())
    return slopes.gather(0, torch.stack(merits).argmax(0, keepdim=True)).squeeze(0)
