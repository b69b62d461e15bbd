"""Maximum-likelihood training of Gaussian mixtures by expectation maximisation."""

from dataclasses import dataclass

import torch
from torch import Tensor

from spkid_torch.gmm.model import Mixtures
from spkid_torch.kernels import LEAST_COUNT, Statistics
from spkid_torch.models.labelled import Labelled
from spkid_torch.models.stage import Report, Stage, Training
from spkid_torch.vq.model import Codebooks


@dataclass(frozen=True)
class EM(Stage, name="em"):
    """The first step makes mixtures of the k-means cells, and each later one is an iteration."""

    em_iterations: int = 10
    floor: float = 0.1
    """The least variance of a component, as a fraction of its speaker's."""

    def __post_init__(self) -> None:
        self.check_iterations("em_iterations", 0)
        self.check("floor", 0 < self.floor <= 1, "above 0 and at most 1")

    def steps(self, speech: Labelled) -> int:
        return 1 + self.em_iterations

    def step(self, training: Training, index: int) -> Report:
        speech = training.speech
        model = training.current(Mixtures) if index else training.current(Codebooks)
        training.model = fitted = model if isinstance(model, Mixtures) else _like(model)
        totals, floored = [], []
        for rows, part in speech.parts(fitted.means.shape[1]):
            statistics = part.accumulate(model.only(rows).form())
            share = maximise(fitted.only(rows), statistics, self.floor * part.spread)
            totals.append(statistics.totals.sum())
            floored.append(share * part.speakers)
        likelihood = torch.stack(totals).sum() / len(speech.frames.values)
        report = {"likelihood": likelihood, "floored": torch.stack(floored).sum() / speech.speakers}
        return report if index else {}


def _like(books: Codebooks) -> Mixtures:
    ones = torch.ones_like(books.codes)
    return Mixtures(ones.mean(2), books.codes.clone(), ones, books.origin)


def maximise(mixtures: Mixtures, statistics: Statistics, floor: Tensor) -> Tensor:
    """The M-step, in place. Gives the fraction of the variances that are at the floor."""
    counts, variances = statistics.counts.clamp_min(LEAST_COUNT), statistics.variances()
    filled = (statistics.counts >= LEAST_COUNT).unsqueeze(-1)
    mixtures.update(
        weights=counts / counts.sum(1, keepdim=True),
        means=statistics.centres(mixtures.origin, mixtures.means),
        variances=(variances * filled).maximum(floor),
    )
    return (variances < floor).float().mean()
