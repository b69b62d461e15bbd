"""The universal background models: one a stream, fitted to all speech by splitting and EM."""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor

from spkid_torch import kernels
from spkid_torch.embedding.model import BLOCK, EmbeddingModel
from spkid_torch.embedding.scoring import SNorm
from spkid_torch.embedding.supervector import Stream, Supervectors
from spkid_torch.errors import SettingError, require
from spkid_torch.frames import Frames
from spkid_torch.gmm import Mixtures
from spkid_torch.gmm.em import maximise
from spkid_torch.models.base import SpeakerModel
from spkid_torch.models.labelled import Labelled
from spkid_torch.models.stage import Report, Stage, Training

_SPLIT = 0.2  # Standard deviations.
_FLOOR = 0.02  # Of the variance of all frames.
_LEAST_VARIANCE = 1e-4
_FRAMES_A_COMPONENT = 500  # More fit no better, so a large corpus is sampled.

_COMPONENTS_A_SPEAKER = 4
"""With more, speakers get components of their own, from which they have no offsets."""


@dataclass(frozen=True)
class UBM(Stage, name="ubm"):
    """A step doubles the UBMs, or adapts those of `training.background` to the speech."""

    pools_speakers = True

    cepstra: Sequence[float] = (0.5, 0.75, 1.0)
    """Each stream's fraction of the frames' first half, counted from the lowest cepstrum."""
    deltas: Sequence[float] = (0.5, 0.75, 0.0)
    """Each stream's fraction of the second half."""
    cmn: Sequence[float] = (0.7, 0.7, 0.4)
    """The fraction of each clip's mean that each stream subtracts."""
    size: int = 256
    """The most components in a stream."""
    split_iterations: int = 4
    """EM iterations after each split. The last has twice as many."""
    start_frames: float = 100_000.0
    """The frames' worth that a background counts for beside the training speech."""

    def __post_init__(self) -> None:
        for name in "cepstra", "deltas", "cmn":
            values = getattr(self, name)
            fractions = isinstance(values, Sequence) and all(
                isinstance(each, int | float) and 0 <= each <= 1 for each in values
            )
            holds = fractions and len(values) == len(self.cepstra) > 0
            self.check(name, holds, "a list of numbers from 0 to 1, one for each stream")
        self.check("cepstra", min(self.cepstra) > 0, "above 0 in each stream")
        self.check("size", 1 <= self.size <= 4096, "from 1 to 4096")
        self.check_iterations("split_iterations", 1)
        self.check("start_frames", 0 <= self.start_frames < math.inf, "0 or more")

    def check_shape(self, size: int | None, dim: int) -> None:
        require(dim % 2 == 0, f"features.dim={dim}: must hold cepstra and deltas")

    def starts_from(self, background: SpeakerModel) -> bool:
        encoder = getattr(background, "encoder", None)
        if not isinstance(encoder, Supervectors):
            return False
        return len(encoder.means) == self.size and encoder.streams == self._streams(encoder.dim)

    def steps(self, speech: Labelled) -> int:
        return 1 + (self.size - 1).bit_length()

    def step(self, training: Training, index: int) -> Report:
        speech, background = training.speech, training.background
        if not index:
            training.model = deepcopy(background) if background else self._unfitted(speech.frames)
        encoder, _ = supervectors_in(training.model)
        size = min(2**index, self.size, _COMPONENTS_A_SPEAKER * speech.speakers)
        stride = max(1, len(speech.frames.values) // (_FRAMES_A_COMPONENT * self.size))
        samples = _samples(encoder, speech.frames, stride)
        if background:
            priors, worth = supervectors_in(background)[0].ubms(), self.start_frames / stride
            streams = zip(encoder.ubms(), samples, priors, strict=True)
            likelihoods = [refine(ubm, values, 1, prior, worth) for ubm, values, prior in streams]
        else:
            _grow(encoder, size, training.generator(index))
            count = self.split_iterations * (1 + (index == self.steps(speech) - 1))
            likelihoods = [
                refine(*each, count) for each in zip(encoder.ubms(), samples, strict=True)
            ]
        return {"likelihood": torch.stack(likelihoods).mean()}

    def _streams(self, dim: int) -> list[Stream]:
        def count(fraction: float) -> int:
            return math.ceil(round(dim // 2 * fraction, 5))

        columns = zip(self.cepstra, self.deltas, self.cmn, strict=True)
        return [Stream(count(c), count(d), round(cmn, 6)) for c, d, cmn in columns]

    def _unfitted(self, frames: Frames) -> EmbeddingModel:
        streams, ones = self._streams(frames.dim), frames.values.new_ones
        width = sum(each.cepstra + each.deltas for each in streams)
        ubms = ones(len(streams), 1), 0 * ones(1, width), ones(1, width)
        encoder = Supervectors(frames.dim, streams, *ubms, relevance=ones(()))
        return EmbeddingModel(encoder, SNorm.blank(0 * ones(width)))


def supervectors_in(model: SpeakerModel | None) -> tuple[Supervectors, SNorm]:
    """The parts that the supervector's stages train."""
    encoder, scorer = getattr(model, "encoder", None), getattr(model, "scorer", None)
    if not (isinstance(encoder, Supervectors) and isinstance(scorer, SNorm)):
        raise SettingError("model.stages: a stage needs supervectors from the one before")
    return encoder, scorer


def _grow(encoder: Supervectors, size: int, generator: torch.Generator) -> None:
    """Grow to `size` components by halving the heaviest, each in a random direction."""
    grown = []
    for ubm in encoder.ubms():
        weights, means, variances = ubm.weights[0], ubm.means[0], ubm.variances[0]
        halved = weights.argsort(descending=True, stable=True)[: size - len(weights)]
        signs = torch.randn(means[halved].shape, generator=generator, device=means.device).sign()
        shift = _SPLIT * variances[halved].sqrt() * signs
        weights = weights.index_add(0, halved, -weights[halved] / 2)
        means = torch.cat([means.index_add(0, halved, -shift), means[halved] + shift])
        grown.append(
            (
                torch.cat([weights, weights[halved]]),
                means,
                torch.cat([variances, variances[halved]]),
            )
        )
    w, mu, var = zip(*grown, strict=True)
    encoder.update(weights=torch.stack(w), means=torch.cat(mu, 1), variances=torch.cat(var, 1))


def refine(
    ubm: Mixtures,
    values: Tensor,
    iterations: int,
    prior: Mixtures | None = None,
    prior_frames: float = 0,
) -> Tensor:
    """Run EM in place, on `(frames, dim)` and so many frames of a `prior` with the same components.

    Gives the last measured log likelihood of a frame.
    """
    frames = Frames.pack([values])
    floor = (_FLOOR * values.var(0, correction=0)).clamp_min(_LEAST_VARIANCE)
    for _ in range(iterations):
        found = kernels.accumulate(frames, ubm.form(), frames.offsets[:1])
        if prior is not None:
            counts, means = prior_frames * prior.weights, prior.means - ubm.origin
            found.counts.add_(counts)
            found.sums.addcmul_(counts.unsqueeze(2), means)
            found.squares.addcmul_(counts.unsqueeze(2), means.square() + prior.variances)
        maximise(ubm, found, floor)
    return found.totals.sum() / len(values)


def _samples(encoder: Supervectors, frames: Frames, stride: int) -> list[Tensor]:
    """Each stream's view of about one frame in `stride`, without a copy of the whole corpus."""
    parts = [
        [view.values[::stride].clone() for view in encoder.views(block)]
        for block in frames.blocks(BLOCK)
    ]
    return [torch.cat(stream) for stream in zip(*parts, strict=True)]
