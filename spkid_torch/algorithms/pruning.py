"""Speaker pruning (Kinnunen, Karpov and Fränti): a few frames rule most speakers out."""

import torch
from torch import Tensor

from spkid_torch import kernels
from spkid_torch.frames import Frames

_PROBES = 48
_WIDEST_STRIDE = 8
_FEWEST_SURVIVORS = 24
_ONE_SURVIVOR_IN = 24


def pruned_scores(frames: Frames, form: kernels.Form, wanted: int) -> Tensor:
    """Mean frame scores `(utterances, speakers)`: exact for the survivors, and -inf for the rest.

    At least the `wanted` number survive for each utterance.
    """
    speakers, lengths = len(form.bias), frames.lengths.unsqueeze(1)
    count = max(_FEWEST_SURVIVORS, speakers // _ONE_SURVIVOR_IN, 4 * wanted)
    if speakers < 4 * count:
        return (kernels.score(frames, form) / lengths).float()
    probes = frames.every((frames.lengths // _PROBES).clamp(1, _WIDEST_STRIDE))
    rough = kernels.score(probes, form)
    survivors = rough.topk(count, sorted=False).indices
    exact = kernels.score_pairs(frames, form, survivors) / lengths
    return torch.full_like(rough, -torch.inf).scatter_(1, survivors, exact).float()
