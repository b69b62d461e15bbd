"""Background mixtures over several views of the same frames, and supervectors under them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from spkid_torch import kernels
from spkid_torch.errors import require
from spkid_torch.frames import Frames
from spkid_torch.models.mixtures import Mixtures


class Streams(NamedTuple):
    """A stream is some of the frames' columns, less a part of their mean, with its own mixture.

    The streams' columns lie side by side along an axis called `width`.
    """

    columns: Tensor
    """`(streams, dim)`, bool."""
    removal: Tensor
    """`(streams,)`: the fraction of each utterance's mean that is subtracted."""
    weights: Tensor
    """w, `(streams, size)`."""
    means: Tensor
    """μ, `(size, width)`."""
    variances: Tensor
    """σ², `(size, width)`."""

    @property
    def widths(self) -> list[int]:
        return self.columns.sum(1).tolist()

    def views(self, frames: Frames) -> Iterator[Frames]:
        """The frames as each stream sees them."""
        dim = self.columns.shape[1]
        require(
            frames.dim == dim, f"the frames have {frames.dim} dimensions but the model has {dim}"
        )
        centres = torch.segment_reduce(frames.values, "mean", offsets=frames.offsets, unsafe=True)
        utterances = torch.repeat_interleave(frames.lengths)
        for columns, removal in zip(self.columns, self.removal, strict=True):
            removed = (removal * centres[:, columns]).index_select(0, utterances)
            yield Frames(frames.values[:, columns].sub_(removed), frames.offsets)

    def mixtures(self) -> Iterator[Mixtures]:
        """Each stream's, as a model of one speaker."""
        means, variances = self.means.split(self.widths, 1), self.variances.split(self.widths, 1)
        for w, mean, variance in zip(self.weights, means, variances, strict=True):
            yield Mixtures(w[None], mean[None], variance[None], w @ mean)

    def replaced(self, mixtures: Sequence[Mixtures]) -> Self:
        """The same streams with other mixtures."""
        return self._replace(
            weights=torch.cat([each.weights for each in mixtures]),
            means=torch.cat([each.means[0] for each in mixtures], 1),
            variances=torch.cat([each.variances[0] for each in mixtures], 1),
        )

    def statistics(self, frames: Frames) -> tuple[Tensor, Tensor]:
        """Each utterance's counts n `(utterances, streams, size)` and sums f `(..., size, width)`.

        The sums are of `(frame - μ) / σ`. Both add up over a speaker's utterances.
        """
        first = frames.offsets.new_zeros(len(frames))
        counts, sums = [], []
        for view, mixture in zip(self.views(frames), self.mixtures(), strict=True):
            found = kernels.accumulate(view, mixture.form(), first, order=1, per_utterance=True)
            counts.append(found.counts.float())
            centres = mixture.means - mixture.origin
            sums.append(found.sums.float().addcmul_(counts[-1].unsqueeze(2), centres, value=-1))
        return torch.stack(counts, 1), torch.cat(sums, 2).mul_(self.variances.rsqrt())

    def pauses(self, counts: Tensor) -> Tensor:
        """How far each row's share of quiet frames lies above the background's, `(rows,)`."""
        loudness = self.means[:, 0]
        quiet = (loudness < loudness.quantile(0.25)).float()
        return (normalize(counts[:, 0], 1) - self.weights[0]) @ quiet

    def supervectors(self, counts: Tensor, sums: Tensor, relevance: Tensor) -> Tensor:
        """The MAP mean offsets as unit vectors `(rows, size * width)`. Streams weigh alike."""
        scales = self.weights.sqrt() / (counts + relevance)
        parts = []
        for scale, part in zip(scales.unbind(1), sums.split(self.widths, 2), strict=True):
            offsets = part * scale.unsqueeze(2)
            # The root keeps a few large offsets, mostly of what was said, from ruling the cosine.
            roots = offsets.abs().sqrt_().copysign_(offsets)
            parts.append(normalize(roots.flatten(1)).view_as(roots))
        return torch.cat(parts, 2).flatten(1).mul_(len(parts) ** -0.5)
