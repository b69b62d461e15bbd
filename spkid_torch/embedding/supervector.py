"""GMM supervectors: the MAP offsets of speech from universal background models (UBMs)."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from spkid_torch import kernels
from spkid_torch.embedding.encoder import Encoder
from spkid_torch.errors import require
from spkid_torch.frames import Frames
from spkid_torch.gmm import Mixtures


class Stream(NamedTuple):
    """A view of the frames, whose first half is cepstra and whose second is their deltas."""

    cepstra: int
    deltas: int
    cmn: float
    """Cepstral mean normalisation: the fraction of each utterance's mean that is subtracted."""


class Supervectors(Encoder, name="supervectors"):
    """Each stream has its own UBM. Their columns lie side by side, along an axis called `width`.

    Statistics are Baum-Welch's, `(rows, size, streams + width)`: each stream's counts n, and then
    the sums f of `(frame - μ) / σ`.
    """

    weights: Tensor
    """w, `(streams, size)`."""
    means: Tensor
    """μ, `(size, width)`."""
    variances: Tensor
    """σ², `(size, width)`."""
    relevance: Tensor
    """r, a scalar: the frames at which MAP has moved a component's mean half way."""

    def __init__(
        self,
        dim: int,
        streams: Sequence[Stream],
        weights: Tensor,
        means: Tensor,
        variances: Tensor,
        relevance: Tensor,
    ) -> None:
        super().__init__()
        self.dim, self.streams = dim, [Stream(*each) for each in streams]
        self.widths = [each.cepstra + each.deltas for each in self.streams]
        self.register_buffers(
            weights=weights, means=means, variances=variances, relevance=relevance
        )

    def views(self, frames: Frames) -> Iterator[Frames]:
        """The frames as each stream sees them."""
        require(
            frames.dim == self.dim,
            f"the frames have {frames.dim} dimensions but the model has {self.dim}",
        )
        centres = torch.segment_reduce(frames.values, "mean", offsets=frames.offsets, unsafe=True)
        utterances = torch.repeat_interleave(frames.lengths, output_size=len(frames.values))
        for cepstra, deltas, cmn in self.streams:
            columns = slice(cepstra), slice(self.dim // 2, self.dim // 2 + deltas)
            values, means = (
                torch.cat([x[:, c] for c in columns], 1) for x in (frames.values, centres)
            )
            yield Frames.between(
                values.sub_((cmn * means).index_select(0, utterances)), frames.bounds
            )

    def ubms(self) -> Iterator[Mixtures]:
        """Each stream's, as a model of one speaker that shares this one's memory."""
        means, variances = self.means.split(self.widths, 1), self.variances.split(self.widths, 1)
        for w, mean, variance in zip(self.weights, means, variances, strict=True):
            yield Mixtures(w[None], mean[None], variance[None], w @ mean)

    def statistics(self, frames: Frames) -> Tensor:
        first = frames.offsets.new_zeros(len(frames))
        counts, sums = [], []
        for view, ubm in zip(self.views(frames), self.ubms(), strict=True):
            found = kernels.accumulate(view, ubm.form(), first, order=1, per_utterance=True)
            counts.append(found.counts.float().unsqueeze(2))
            centred = found.sums.float().addcmul_(counts[-1], ubm.means - ubm.origin, value=-1)
            sums.append(centred.mul_(ubm.variances.rsqrt()))
        return torch.cat([*counts, *sums], 2)

    def embed(self, statistics: Tensor) -> Tensor:
        """The MAP mean offsets, `(rows, size * width)`. Streams weigh alike."""
        counts, *sums = statistics.split([len(self.streams), *self.widths], 2)
        scales, parts = self.weights.T.sqrt() / (counts + self.relevance), []
        for scale, part in zip(scales.split(1, 2), sums, strict=True):
            offsets = part * scale
            # The root keeps a few large offsets, mostly of what was said, from ruling the cosine.
            roots = offsets.abs().sqrt_().copysign_(offsets)
            parts.append(normalize(roots.flatten(1)).view_as(roots))
        return torch.cat(parts, 2).flatten(1).mul_(len(parts) ** -0.5)

    def lengths(self, statistics: Tensor) -> Tensor:
        return statistics[..., 0].sum(1)

    def pauses(self, statistics: Tensor) -> Tensor:
        loudness = self.means[:, 0]
        quiet = (loudness < loudness.quantile(0.25)).float()
        return (normalize(statistics[..., 0], 1) - self.weights[0]) @ quiet
