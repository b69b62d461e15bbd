"""Maximum model distance training of Gaussian mixtures (Hong and Kwong)."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from spkid_torch import kernels
from spkid_torch.algorithms.em import LEAST_COUNT, maximise
from spkid_torch.algorithms.labelled import Labelled
from spkid_torch.algorithms.stage import Report, Stage, Training
from spkid_torch.kernels import Statistics
from spkid_torch.models import Mixtures

_CROWD = 20


@dataclass(frozen=True)
class MMD(Stage):
    """Raises D(Λ), the distance between each speaker's model and those of their competitors."""

    name = "mmd"
    discriminative = True

    iterations: int = 8
    rule: str = "weighted"
    """Who competes: the best `competitors`, `weighted` by η; the `top` one; or by `threshold`."""
    eta: float = 0.03
    """η. Paper: 1."""
    competitors: int = 10
    """The most that an utterance has."""
    threshold: float = 5.0
    """THR, by which a competitor's log likelihood must pass the speaker's own."""
    segment: int | None = 100
    """Longer utterances are cut to this many frames, so that η means the same for any corpus."""
    update: str = "means"
    """Equation 10 for the `means` or for `all` parameters, or Equation 7's `gradient` step."""
    own_weight: float | str = 1.3
    """What a speaker's own statistics count for in Equation 10. Paper: `speakers`, which is M."""
    smoothing: float = 3.0
    """What the previous model counts for in Equation 10, relative to those. Paper: 0."""
    rate: float = 1.0
    """ε in Equation 7."""
    floor: float = 0.1
    """The least variance of a component, as a fraction of its speaker's."""

    def __post_init__(self) -> None:
        own, rules = self.own_weight, ("weighted", "top", "threshold")
        self.check("iterations", self.iterations >= 0, "0 or more")
        self.check("rule", self.rule in rules, "weighted, top or threshold")
        self.check("eta", 0 < self.eta < math.inf, "above 0")
        self.check("competitors", self.competitors >= 1, "1 or more")
        self.check("segment", self.segment is None or self.segment >= 1, "1 or more, or null")
        self.check("update", self.update in ("means", "all", "gradient"), "means, all or gradient")
        known = own == "speakers" if isinstance(own, str) else 1 < own < math.inf
        self.check("own_weight", known, "speakers or a number above 1")
        self.check("smoothing", 0 <= self.smoothing < math.inf, "0 or more")
        self.check("rate", 0 < self.rate < math.inf, "above 0")

    def steps(self, speech: Labelled) -> int:
        return self.iterations if speech.speakers > 1 else 0

    def step(self, training: Training, index: int) -> Report:
        mixtures = training.current(Mixtures)
        speech = training.speech.cut(self.segment) if self.segment else training.speech
        form, floor = mixtures.form(), self.floor * training.speech.spread
        parts = [self.compete(scores, labels) for scores, labels in speech.scores(form)]
        rivals, shares, distances, right = map(torch.cat, zip(*parts, strict=True))

        # Equation 8 weights an utterance by 1/T, and Equation 10 by 1/C.
        by_gradient = self.update == "gradient"
        scale = 1 / (speech.frames.lengths if by_gradient else speech.clips[speech.labels]).double()
        own = kernels.accumulate(speech.frames, form, speech.labels, scale)
        competing = kernels.accumulate(speech.frames, form, rivals, shares * scale.unsqueeze(1))
        if by_gradient:
            rates = self.rate * (1 - index / self.iterations) / speech.clips
            training.model = ascend(mixtures, gradient(mixtures, own, competing), rates, floor)
        else:
            training.model = self.reestimate(mixtures, own, competing, floor)
        distance = (distances / speech.frames.lengths).sum()
        return {"distance": distance, "training_accuracy": right.float().mean()}

    def compete(self, scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """From log likelihoods `(utterances, speakers)`, each utterance's competitors and their Π.

        Also gives Equation 4 before its division by T, and whether the utterance is identified.
        """
        own, count = scores.gather(1, labels.unsqueeze(1)), scores.shape[1] - 1
        others = scores.scatter(1, labels.unsqueeze(1), -torch.inf)
        crowd = ((self.eta * others).logsumexp(1) - math.log(count)) / self.eta
        best, rivals = others.topk(1 if self.rule == "top" else min(self.competitors, count))
        logits = self.eta * best
        if self.rule == "threshold":
            logits = logits.masked_fill(best - own <= self.threshold, -torch.inf)
        return rivals, logits.softmax(1).nan_to_num(), own[:, 0] - crowd, own[:, 0] > best[:, 0]

    def reestimate(
        self, mixtures: Mixtures, own: Statistics, competing: Statistics, floor: Tensor
    ) -> Mixtures:
        """Equation 10, with each component's competing count capped so that none turns negative."""
        others = mixtures.speakers - 1
        if isinstance(self.own_weight, str):
            weight, cap = others + 1.0, float(others)
        else:
            # A few competitors are far away and all push one way, where a crowd's pushes cancel.
            weight, cap = self.own_weight * max(_CROWD / others, 1) ** 0.3, 1.0
        kept = (cap * own.counts / competing.counts.clamp_min(LEAST_COUNT**2)).clamp_max(1)
        prior = self.smoothing * weight * own.counts
        means = (mixtures.means - mixtures.origin).double()
        earlier = torch.ones_like(means[..., :1]), means, means**2 + mixtures.variances

        def combine(own: Tensor, competing: Tensor, earlier: Tensor) -> Tensor:
            own, competing = own.view_as(earlier), competing.view_as(earlier)
            return weight * own - kept.unsqueeze(-1) * competing + prior.unsqueeze(-1) * earlier

        counts, sums, squares = map(combine, own[1:], competing[1:], earlier)
        net = Statistics(own.totals, counts.squeeze(-1), sums, squares)
        fitted, _ = maximise(net, mixtures.means, mixtures.origin, floor)
        if self.update == "all":
            return fitted
        return Mixtures(mixtures.weights, fitted.means, mixtures.variances, mixtures.origin)


def gradient(
    mixtures: Mixtures, own: Statistics, competing: Statistics
) -> tuple[Tensor, Tensor, Tensor]:
    """Equation 8: D(Λ)'s gradient in the weights' logits, the means and the log variances."""
    net = Statistics(*(a - b for a, b in zip(own, competing, strict=True)))
    means, counts = (mixtures.means - mixtures.origin).double(), net.counts.unsqueeze(-1)
    return (
        net.counts - mixtures.weights * net.counts.sum(1, keepdim=True),
        (net.sums - counts * means) / mixtures.variances,
        (net.scatter(means) / mixtures.variances - counts) / 2,
    )


def ascend(
    mixtures: Mixtures, slopes: tuple[Tensor, Tensor, Tensor], rates: Tensor, floor: Tensor
) -> Mixtures:
    """Equation 7, at `rates` `(speakers,)`. U is the variances for the means, and else 1.

    Logits and log variances keep the constraints, and move by at most 1 a step.
    """
    logits, means, log_variances = (
        slope.movedim(0, -1).mul(rates).movedim(-1, 0) for slope in slopes
    )
    weights = (mixtures.weights.log() + logits.clamp(-1, 1)).softmax(1).clamp_min(1e-12)
    variances = (mixtures.variances * log_variances.clamp(-1, 1).exp()).maximum(floor)
    return Mixtures(
        weights, mixtures.means + mixtures.variances * means, variances, mixtures.origin
    )
