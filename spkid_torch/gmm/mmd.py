"""Maximum model distance training of Gaussian mixtures (Hong and Kwong)."""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from spkid_torch import kernels
from spkid_torch.gmm.em import maximise
from spkid_torch.gmm.model import Mixtures
from spkid_torch.kernels import LEAST_COUNT, Statistics
from spkid_torch.models.labelled import Labelled
from spkid_torch.models.stage import Report, Stage, Training

_CROWD = 20
"""The number of rivals below which `own_weight` is raised."""

_LEAST_SHARE = 2e-3
"""The Π below which a shortlist's competitor is not worth aligning."""


@dataclass(frozen=True)
class MMD(Stage, name="mmd"):
    """Raises D(Λ), the distance between each speaker's model and those of their competitors."""

    discriminative = True

    iterations: int = 8
    rule: str = "weighted"
    """Who competes: the best `competitors`, `weighted` by η; the `top` one; or by `threshold`."""
    eta: float = 0.03
    """η. Paper: 1."""
    competitors: int = 10
    """The most that an utterance has."""
    shortlist: int | None = 32
    """After the first iteration, at most so many of an utterance's rivals are scored again."""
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
        self.check_iterations("iterations", 0)
        self.check("rule", self.rule in rules, "weighted, top or threshold")
        self.check("eta", 0 < self.eta < math.inf, "above 0")
        self.check("competitors", self.competitors >= 1, "1 or more")
        enough = self.shortlist is None or self.shortlist >= self.competitors
        self.check("shortlist", enough, "at least model.competitors, or null")
        self.check("segment", self.segment is None or self.segment >= 1, "1 or more, or null")
        self.check("update", self.update in ("means", "all", "gradient"), "means, all or gradient")
        known = own == "speakers" if isinstance(own, str) else 1 < own < math.inf
        self.check("own_weight", known, "speakers or a number above 1")
        self.check("smoothing", 0 <= self.smoothing < math.inf, "0 or more")
        self.check("rate", 0 < self.rate < math.inf, "above 0")
        self.check("floor", 0 < self.floor <= 1, "above 0 and at most 1")

    def steps(self, speech: Labelled) -> int:
        return self.iterations if speech.speakers > 1 else 0

    def step(self, training: Training, index: int) -> Report:
        mixtures = training.current(Mixtures)
        speech = training.speech.cut(self.segment) if self.segment else training.speech
        form, floor = mixtures.form(), self.floor * training.speech.spread
        if index and "listed" in training.memory:
            listed, unlisted = training.memory["listed"], training.memory["unlisted"]
            scores = kernels.score(speech.frames, form, listed, rough=True)
        else:
            blocks = speech.scores(form, rough=self.shortlist is not None)
            parts = [self.nearest(scores, labels) for scores, labels in blocks]
            scores, listed, unlisted = map(torch.cat, zip(*parts, strict=True))
            # Scoring pairs costs more than scoring all, unless many are left out.
            if self.shortlist and speech.speakers > 1.5 * listed.shape[1]:
                training.memory = {"listed": listed, "unlisted": unlisted}
        rivals, shares = self.compete(scores, listed)
        if index and training.memory:
            shares = shares * (shares >= _LEAST_SHARE)

        # Equation 8 weights an utterance by 1/T, and Equation 10 by 1/C.
        by_gradient = self.update == "gradient"
        scale = 1 / (speech.frames.lengths if by_gradient else speech.clips[speech.labels]).double()
        align = partial(
            kernels.accumulate, speech.frames, form, order=1 if self.update == "means" else 2
        )
        own, competing = align(speech.labels, scale), align(rivals, shares * scale.unsqueeze(1))
        if by_gradient:
            rates = self.rate * (1 - index / self.iterations) / speech.clips
            ascend(mixtures, gradient(mixtures, own, competing), rates, floor)
        else:
            self.reestimate(mixtures, own, competing, floor)

        # Equation 6.
        crowd = torch.logaddexp((self.eta * scores[:, 1:]).logsumexp(1), unlisted)
        distances = scores[:, 0] - (crowd - math.log(speech.speakers - 1)) / self.eta
        distance, right = (distances / speech.frames.lengths).sum(), scores.argmax(1) == 0
        return {"distance": distance, "training_accuracy": right.float().mean()}

    def nearest(self, scores: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """From log likelihoods `(utterances, speakers)`, each one's speaker and nearest rivals.

        Gives their log likelihoods, their numbers, and log Σ P^η over everyone else.
        """
        speakers = scores.shape[1]
        plausible = max(2 * speakers // 5, 3 * self.competitors // 2)
        count = min(1 + min(self.shortlist or self.competitors, plausible), speakers)
        listed = scores.scatter(1, labels.unsqueeze(1), torch.inf).topk(count).indices
        unlisted = (self.eta * scores).scatter_(1, listed, -torch.inf).logsumexp(1)
        return scores.gather(1, listed), listed, unlisted

    def compete(self, scores: Tensor, listed: Tensor) -> tuple[Tensor, Tensor]:
        """Each utterance's competitors by Equation 11 or 12, and their Π."""
        count = 1 if self.rule == "top" else min(self.competitors, listed.shape[1] - 1)
        best, places = scores[:, 1:].topk(count)
        logits = self.eta * best
        if self.rule == "threshold":
            logits = logits.masked_fill(best - scores[:, :1] <= self.threshold, -torch.inf)
        return listed.gather(1, 1 + places), logits.softmax(1).nan_to_num()

    def reestimate(
        self, mixtures: Mixtures, own: Statistics, competing: Statistics, floor: Tensor
    ) -> None:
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

        def net(own: Tensor, competing: Tensor, earlier: Tensor) -> Tensor:
            return weight * own - kept.unsqueeze(-1) * competing + prior.unsqueeze(-1) * earlier

        counts = weight * own.counts - kept * competing.counts + prior
        statistics = own._replace(counts=counts, sums=net(own.sums, competing.sums, means))
        if self.update == "means":
            mixtures.update(means=statistics.centres(mixtures.origin, mixtures.means))
        else:
            squares = net(own.squares, competing.squares, means**2 + mixtures.variances)
            maximise(mixtures, statistics._replace(squares=squares), floor)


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
) -> None:
    """Equation 7, at `rates` `(speakers,)`. U is the variances for the means, and else 1.

    Logits and log variances keep the constraints, and move by at most 1 a step.
    """
    logits, means, log_variances = (
        slope.movedim(0, -1).mul(rates).movedim(-1, 0) for slope in slopes
    )
    weights = (mixtures.weights.log() + logits.clamp(-1, 1)).softmax(1).clamp_min(1e-12)
    variances = (mixtures.variances * log_variances.clamp(-1, 1).exp()).maximum(floor)
    means = mixtures.means + mixtures.variances * means
    mixtures.update(weights=weights, means=means, variances=variances)
