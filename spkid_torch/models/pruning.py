"""Speaker pruning (Kinnunen, Karpov and Fränti): a few frames rule most speakers out."""

import torch
from torch import Tensor

from spkid_torch import kernels
from spkid_torch.frames import Frames, offsets_of, ranges

_FEWEST_SPEAKERS = 96
_PROBES, _WIDEST_STRIDE = 24, 32
_ROUNDS = (
    # Probes as a multiple of the first round's; their place in a stride, between earlier ones;
    # the share of speakers that survive; and the fewest, as a multiple of the last round's.
    (1, 0.25, 1 / 3, 5),
    (1, 0.75, 1 / 8, 2),
    (2, 0.0, 1 / 64, 1),
)


def pruned_scores(frames: Frames, form: kernels.Form, wanted: int, fewest: int = 20) -> Tensor:
    """Mean frame scores `(utterances, speakers)`: exact for the survivors, and -inf for the rest.

    For each utterance, at least the `fewest` survive, and four times the `wanted` candidates.
    """
    speakers, lengths = len(form.bias), frames.lengths.unsqueeze(1)
    fewest = max(fewest, 4 * wanted)
    small = len(frames.values) * form.weights.numel() <= kernels.SMALL_WORK // 2
    if small or speakers < max(_FEWEST_SPEAKERS, 4 * fewest):
        return (kernels.score(frames, form) / lengths).float()
    dims, sketch = form.sketch
    counts = (frames.lengths // _WIDEST_STRIDE).clamp_min(_PROBES).minimum(frames.lengths)
    survivors, totals = None, frames.values.new_zeros(())
    for multiple, place, share, floor in _ROUNDS:
        probes = _probes(frames, multiple * counts, place, dims)
        totals = totals + kernels.score(probes, sketch, survivors, rough=True)
        count = min(max(floor * fewest, int(share * speakers)), speakers)
        totals, kept = totals.topk(count, sorted=False)
        survivors = kept if survivors is None else survivors.gather(1, kept)
    assert survivors is not None
    exact = (kernels.score(frames, form, survivors) / lengths).float()
    return exact.new_full((len(frames), speakers), -torch.inf).scatter_(1, survivors, exact)


def _probes(frames: Frames, counts: Tensor, place: float, dims: Tensor | slice) -> Frames:
    """`counts` evenly spaced frames of each utterance."""
    utterance, number = ranges(counts)
    strides = frames.lengths.double() / counts
    chosen = frames.offsets[utterance] + ((number.double() + place) * strides[utterance]).long()
    return Frames(frames.values.index_select(0, chosen)[:, dims], offsets_of(counts))
