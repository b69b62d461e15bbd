"""`score` and `accumulate` for packed frames, above whichever back end runs them."""

import torch
from torch import Tensor

from spkid_torch.errors import require
from spkid_torch.frames import Frames
from spkid_torch.kernels.dispatch import backend, my_share, sum_of_shares
from spkid_torch.kernels.form import Form, Statistics

_MOMENTS_AT_ONCE = {"cpu": 1 << 20, "cuda": 1 << 26}


def score(frames: Frames, form: Form) -> Tensor:
    """Every utterance's summed frame scores under every speaker.

    Gives `(utterances, speakers)` in float64. `(frames, speakers, size)` never exists whole.
    """
    first, last = my_share(len(frames.values))
    values = _values(frames, form)[first:last]
    kernel = backend(frames.device, len(values) * form.weights.numel())
    return sum_of_shares(kernel.score(values, frames.offsets.clamp(first, last) - first, form))


def score_pairs(frames: Frames, form: Form, speakers: Tensor) -> Tensor:
    """`score` for chosen `speakers` only. They and the result are `(utterances, choices)`."""
    rows = torch.arange(speakers.numel(), device=speakers.device).view_as(speakers)
    totals, _ = _align(frames, form, speakers, None, rows, rows.numel(), order=0)
    return totals.view_as(speakers)


def accumulate(
    frames: Frames,
    form: Form,
    speakers: Tensor,
    weights: Tensor | None = None,
    *,
    order: int = 2,
    per_utterance: bool = False,
) -> Statistics:
    """Share each frame out among the components of given speakers, and sum.

    Args:
        speakers: `(utterances,)` or `(utterances, choices)`: whom each utterance is aligned to.
        weights: of the same shape: what each alignment counts for. Those at 0 cost nothing.
        order: 2, or 1 to leave `squares` empty.
        per_utterance: give a row for each utterance rather than for each speaker.
    """
    rows, count = speakers, len(form.bias)
    if per_utterance:
        count = len(frames)
        rows = torch.arange(count, device=frames.device).repeat_interleave(speakers[0].numel())
    totals, moments = _align(frames, form, speakers, weights, rows, count, order)
    sums, squares = moments[..., 1:].tensor_split([frames.dim], -1)
    return Statistics(totals, moments[..., 0], sums, squares)


def _values(frames: Frames, form: Form) -> Tensor:
    dim = len(form.origin)
    require(frames.dim == dim, f"the frames have {frames.dim} dimensions but the model has {dim}")
    return frames.values.detach().float().contiguous()


def _align(
    frames: Frames,
    form: Form,
    speakers: Tensor,
    weights: Tensor | None,
    rows: Tensor,
    count: int,
    order: int,
) -> tuple[Tensor, Tensor]:
    """Run each piece of each utterance against each of its speakers, and sum into `rows`."""
    values, pieces = _values(frames, form), frames.pieces
    choices = speakers[0].numel()

    def by_run(table: Tensor) -> Tensor:
        return table.reshape(len(frames), choices)[pieces.utterances].flatten()

    starts = pieces.starts.repeat_interleave(choices)
    lengths = pieces.lengths.repeat_interleave(choices)
    speakers, rows = by_run(speakers), by_run(rows)
    if weights is not None:
        weights = by_run(weights)
        lengths = lengths * (weights != 0)
    scales = None if weights is None or weights.dtype == torch.bool else weights.double()

    size, width = form.bias.shape[1], 1 + order * frames.dim
    totals = values.new_zeros(count, dtype=torch.float64)
    moments = totals.new_zeros(count, size if order else 0, width)
    kernel = backend(frames.device, len(values) * choices * form.weights[0].numel())
    first, last = my_share(len(starts))
    step = max(_MOMENTS_AT_ONCE[frames.device.type] // (size * width), torch.get_num_threads())
    for at in range(first, last, step):
        runs = slice(at, min(at + step, last))
        total, moment = kernel.accumulate(
            values, starts[runs], lengths[runs], speakers[runs], pieces.longest, form, order
        )
        if scales is not None:
            total, moment = total * scales[runs], moment * scales[runs, None, None]
        totals.index_add_(0, rows[runs], total.double())
        moments.index_add_(0, rows[runs], moment.double())
    return sum_of_shares(totals), sum_of_shares(moments)
