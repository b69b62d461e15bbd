"""The background mixtures: one a stream, fitted to everybody's speech by splitting and EM."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from spkid_torch import kernels
from spkid_torch.algorithms.em import maximise
from spkid_torch.algorithms.labelled import Labelled
from spkid_torch.algorithms.stage import Report, Stage, Training
from spkid_torch.errors import require
from spkid_torch.frames import Frames
from spkid_torch.models import Mixtures, SpeakerModel, Supervectors
from spkid_torch.models.streams import Streams
from spkid_torch.models.supervectors import BLOCK

_SPLIT = 0.2  # Standard deviations.
_FLOOR = 0.02  # Of the variance of all frames.
_LEAST_VARIANCE = 1e-4
_FRAMES_A_COMPONENT = 500  # More fit no better, so a large corpus is sampled.

_COMPONENTS_A_SPEAKER = 4
"""With more, speakers get components of their own, from which they have no offsets."""


@dataclass(frozen=True)
class Background(Stage):
    """A step doubles the mixtures, or moves those of `training.start` toward the speech.

    A start is used if it has these streams and this size. Its cohort is then carried over.
    """

    name = "background"
    pools_speakers = True

    cepstra: Sequence[float] = (0.5, 0.75, 1.0)
    """Each stream's fraction of the frames' first half, counted from the lowest cepstrum."""
    deltas: Sequence[float] = (0.5, 0.75, 0.0)
    """Each stream's fraction of the second half."""
    removal: Sequence[float] = (0.7, 0.7, 0.4)
    """The fraction of each clip's mean that each stream subtracts."""
    size: int = 256
    """The most components in a stream."""
    split_iterations: int = 4
    """EM iterations after each split. The last has twice as many."""
    start_frames: float = 100_000.0
    """The frames' worth that a start counts for beside the training speech."""

    def __post_init__(self) -> None:
        for name in "cepstra", "deltas", "removal":
            values = getattr(self, name)
            fractions = isinstance(values, Sequence) and all(
                isinstance(each, int | float) and 0 <= each <= 1 for each in values
            )
            holds = fractions and len(values) == len(self.cepstra) > 0
            self.check(name, holds, "a list of numbers from 0 to 1, one for each stream")
            object.__setattr__(self, name, tuple(values))
        self.check("cepstra", min(self.cepstra) > 0, "above 0 in each stream")
        self.check("size", 1 <= self.size <= 4096, "from 1 to 4096")
        self.check_iterations("split_iterations", 1)
        self.check("start_frames", 0 <= self.start_frames < math.inf, "0 or more")

    def steps(self, speech: Labelled) -> int:
        return 1 + (self.size - 1).bit_length()

    def step(self, training: Training, index: int) -> Report:
        speech, given = training.speech, training.start
        start = given.emptied() if isinstance(given, Supervectors) and self.fits(given) else None
        first = start or Supervectors.bare(self._unfitted(speech.frames.dim, speech.frames.device))
        model = training.current(Supervectors) if index else first
        size = min(2**index, self.size, _COMPONENTS_A_SPEAKER * speech.speakers)
        iterations = self.split_iterations * (1 + (index == self.steps(speech) - 1))
        stride = max(1, len(speech.frames.values) // (_FRAMES_A_COMPONENT * self.size))
        generator, fitted = training.generator(index), []
        for values, mixture, prior in zip(
            _samples(model.streams, speech.frames, stride),
            model.streams.mixtures(),
            first.streams.mixtures(),
            strict=True,
        ):
            if start:
                fitted.append(refine(mixture, values, 1, prior, self.start_frames / stride))
            else:
                fitted.append(refine(split(mixture, size, generator), values, iterations))
        mixtures, likelihoods = zip(*fitted, strict=True)
        streams = model.streams.replaced(mixtures)
        training.model = model.changed(**streams._asdict()) if start else Supervectors.bare(streams)
        return {"likelihood": torch.stack(likelihoods).mean()}

    def fits(self, start: SpeakerModel) -> bool:
        """Whether a background has these streams and this size."""
        if not isinstance(start, Supervectors) or len(start.means) != self.size:
            return False
        streams = self._unfitted(start.columns.shape[1], start.means.device)
        return start.columns.equal(streams.columns) and start.removal.equal(streams.removal)

    def _unfitted(self, dim: int, device: torch.device) -> Streams:
        require(dim % 2 == 0, f"features.dim={dim}: must hold cepstra and deltas")
        fractions = [self.cepstra, self.deltas, self.removal]
        shares, removal = torch.tensor(fractions, dtype=torch.float32, device=device).split(2)
        columns = (torch.arange(dim // 2, device=device) < dim // 2 * shares.T[..., None]).flatten(
            1
        )
        ones = shares.new_ones(1, int(columns.sum()))
        return Streams(columns, removal[0], shares.new_ones(len(columns), 1), 0 * ones, ones)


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


def refine(
    mixture: Mixtures,
    values: Tensor,
    iterations: int,
    prior: Mixtures | None = None,
    prior_frames: float = 0,
) -> tuple[Mixtures, Tensor]:
    """Run EM on `(frames, dim)` and on so many frames of a `prior` with the same components.

    Also gives the last measured log likelihood of a frame.
    """
    frames = Frames.pack([values])
    floor = (_FLOOR * values.var(0, correction=0)).clamp_min(_LEAST_VARIANCE)
    for _ in range(iterations):
        found = kernels.accumulate(frames, mixture.form(), frames.offsets[:1])
        if prior is not None:
            counts, means = prior_frames * prior.weights, prior.means - mixture.origin
            found.counts.add_(counts)
            found.sums.addcmul_(counts.unsqueeze(2), means)
            found.squares.addcmul_(counts.unsqueeze(2), means.square() + prior.variances)
        mixture, _ = maximise(found, mixture.means, mixture.origin, floor)
    return mixture, found.totals.sum() / len(values)


def _samples(streams: Streams, frames: Frames, stride: int) -> list[Tensor]:
    """Each stream's view of about one frame in `stride`, without a copy of the whole corpus."""
    parts = [
        [view.values[::stride].clone() for view in streams.views(block)]
        for block in frames.blocks(BLOCK)
    ]
    return [torch.cat(stream) for stream in zip(*parts, strict=True)]
