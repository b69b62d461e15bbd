"""The background mixtures: one a stream, fitted to everybody's speech by splitting and EM."""

from dataclasses import dataclass

import torch
from torch import Tensor

from spkid_torch import kernels
from spkid_torch.algorithms.em import maximise
from spkid_torch.algorithms.labelled import Labelled
from spkid_torch.algorithms.stage import Report, Stage, Training
from spkid_torch.frames import Frames
from spkid_torch.models import Mixtures, Supervectors
from spkid_torch.models.streams import Streams

_SPLIT = 0.2  # Standard deviations.
_FLOOR = 0.02  # Of the variance of all frames.
_LEAST_VARIANCE = 1e-4
_FRAMES_A_COMPONENT = 500


@dataclass(frozen=True)
class Background(Stage):
    """A step doubles the mixtures."""

    name = "background"

    cepstra: tuple[float, ...] = (0.5, 0.75, 1.0)
    deltas: tuple[float, ...] = (0.5, 0.5, 0.0)
    removal: tuple[float, ...] = (0.6, 0.5, 0.2)
    size: int = 128
    split_iterations: int = 4

    def steps(self, speech: Labelled) -> int:
        return 1 + (self.size - 1).bit_length()

    def step(self, training: Training, index: int) -> Report:
        frames = training.speech.frames
        streams = training.current(Supervectors).streams if index else self._unfitted(frames)
        size, generator = min(2**index, self.size), training.generator(index)
        stride = max(1, len(frames.values) // (_FRAMES_A_COMPONENT * self.size))
        iterations = self.split_iterations * (2 if size == self.size else 1)
        fitted, likelihoods = [], []
        for view, mixture in zip(streams.views(frames), streams.mixtures(), strict=True):
            grown = split(mixture, size, generator)
            mixture, likelihood = refine(grown, view.values[::stride].contiguous(), iterations)
            fitted.append(mixture)
            likelihoods.append(likelihood)
        training.model = Supervectors.bare(
            streams._replace(
                weights=torch.cat([each.weights for each in fitted]),
                means=torch.cat([each.means[0] for each in fitted], 1),
                variances=torch.cat([each.variances[0] for each in fitted], 1),
            )
        )
        return {"likelihood": torch.stack(likelihoods).mean()}

    def _unfitted(self, frames: Frames) -> Streams:
        tensor, half = frames.values.new_tensor, frames.dim // 2
        order = torch.arange(half, device=frames.device)
        shares = tensor([list(self.cepstra), list(self.deltas)]).T
        columns = (order < half * shares.unsqueeze(2)).flatten(1)
        ones = frames.values.new_ones(1, int(columns.sum()))
        weights = frames.values.new_ones(len(columns), 1)
        return Streams(columns, tensor(list(self.removal)), weights, 0 * ones, ones)


def split(mixture: Mixtures, size: int, generator: torch.Generator) -> Mixtures:
    """Grow to `size` components by halving the heaviest, each in a random direction."""
    weights, means, variances = mixture.weights[0], mixture.means[0], mixture.variances[0]
    halved = weights.argsort(descending=True, stable=True)[: size - len(weights)]
    signs = torch.randn(means[halved].shape, generator=generator, device=means.device).sign()
    shift = _SPLIT * variances[halved].sqrt() * signs
    weights = weights.index_add(0, halved, -weights[halved] / 2)
    return Mixtures(
        torch.cat([weights, weights[halved]])[None],
        torch.cat([means.index_add(0, halved, -shift), means[halved] + shift])[None],
        torch.cat([variances, variances[halved]])[None],
        mixture.origin,
    )


def refine(mixture: Mixtures, values: Tensor, iterations: int) -> tuple[Mixtures, Tensor]:
    """Run EM on `(frames, dim)`. Also gives the last measured log likelihood of a frame."""
    frames = Frames.pack([values])
    floor = (_FLOOR * values.var(0, correction=0)).clamp_min(_LEAST_VARIANCE)
    for _ in range(iterations):
        statistics = kernels.accumulate(frames, mixture.form(), frames.offsets[:1])
        mixture, _ = maximise(statistics, mixture.means, mixture.origin, floor)
    return mixture, statistics.totals.sum() / len(values)
