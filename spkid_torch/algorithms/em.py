"""Maximum-likelihood training of Gaussian mixtures by expectation maximisation."""

from dataclasses import dataclass

import torch
from torch import Tensor

from spkid_torch.algorithms.labelled import Labelled
from spkid_torch.algorithms.stage import Report, Stage, Training
from spkid_torch.kernels import Statistics
from spkid_torch.models import Codebooks, Mixtures

LEAST_COUNT = 1e-4
"""Frames' worth under which a component keeps its mean, and which it is weighted by."""


@dataclass(frozen=True)
class EM(Stage):
    """The first step makes mixtures of the k-means cells, and each later one is an iteration."""

    name = "em"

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
        means = model.means if isinstance(model, Mixtures) else model.codes
        blocks, totals, floored = [], [], []
        for some, part in speech.parts(means.shape[1]):
            statistics = part.accumulate(model.only(some).form())
            block, share = maximise(statistics, means[some], model.origin, self.floor * part.spread)
            blocks.append(block)
            totals.append(statistics.totals.sum())
            floored.append(share * part.speakers)
        training.model = Mixtures.joined(*blocks)
        likelihood = torch.stack(totals).sum() / len(speech.frames.values)
        report = {"likelihood": likelihood, "floored": torch.stack(floored).sum() / speech.speakers}
        return report if index else {}


def maximise(
    statistics: Statistics, earlier_means: Tensor, origin: Tensor, floor: Tensor
) -> tuple[Mixtures, Tensor]:
    """The mixtures that fit the statistics best, and the fraction of variances at the floor."""
    counts, variances = statistics.counts.clamp_min(LEAST_COUNT), statistics.variances()
    filled = (statistics.counts >= LEAST_COUNT).unsqueeze(-1)
    means = fitted_means(statistics, earlier_means, origin)
    weights = counts / counts.sum(1, keepdim=True)
    mixtures = Mixtures(weights, means, (variances * filled).maximum(floor), origin)
    return mixtures, (variances < floor).float().mean()


def fitted_means(statistics: Statistics, earlier: Tensor, origin: Tensor) -> Tensor:
    filled = (statistics.counts >= LEAST_COUNT).unsqueeze(-1)
    return statistics.means().float().add_(origin).where(filled, earlier)
