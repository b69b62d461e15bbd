"""The operations on packed frames, above whichever back end runs them."""

import torch
from torch import Tensor

from spkid_torch.errors import require
from spkid_torch.frames import Frames
from spkid_torch.kernels import torch_campplus
from spkid_torch.kernels.dispatch import Backend, backend, my_share, sum_of_shares
from spkid_torch.kernels.form import Form, Statistics
from spkid_torch.parts import Part

_MOMENTS_AT_ONCE = {"cpu": 1 << 20, "cuda": 1 << 26}
_CAMPPLUS_WORK = 5_400_000  # Multiply-adds a frame.


def score(
    frames: Frames, form: Form, speakers: Tensor | None = None, *, rough: bool = False
) -> Tensor:
    """Every utterance's summed frame scores, `(utterances, speakers)` in float64.

    `(frames, speakers, size)` never exists whole.

    Args:
        speakers: `(utterances, choices)`, to score only those. The result then has that shape.
        rough: let the back end multiply in 16 bits, with a relative error of up to about 1e-3.
            That is for picking rivals and shortlists, and never for a score that is reported.
    """
    first, last = my_share(len(frames.values))
    values, offsets = _values(frames, form)[first:last], frames.offsets.clamp(first, last) - first
    choices = len(form.bias) if speakers is None else speakers.shape[1]
    kernel = backend(frames.device, len(values) * choices * form.weights[0].numel())
    if hasattr(kernel, "search"):
        return sum_of_shares(kernel.search(values, offsets, form, speakers, rough))
    if speakers is None:
        return sum_of_shares(kernel.score(values, offsets, form, rough))
    rows = torch.arange(speakers.numel(), device=speakers.device).view_as(speakers)
    totals, _ = _align(kernel, frames, form, speakers, None, rows, rows.numel(), order=0)
    return totals.view_as(speakers)


def nearest(terms: Tensor, form: Form, speakers: Tensor) -> Tensor:
    """Each frame's best component `(groups, frames)`, under its group's speaker `(groups,)`.

    `terms` is `(groups, frames, terms)`, from `form.expand`.
    """
    kernel = backend(terms.device, terms.numel() * form.bias.shape[1])
    return kernel.nearest(terms, form, speakers)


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
    work = len(frames.values) * speakers[0].numel() * form.weights[0].numel()
    kernel = backend(frames.device, work)
    totals, moments = _align(kernel, frames, form, speakers, weights, rows, count, order)
    sums, squares = moments[..., 1:].tensor_split([frames.dim], -1)
    return Statistics(totals, moments[..., 0], sums, squares)


def campplus(weights: Part, frames: Frames, dtype: torch.dtype) -> Tensor:
    """CAM++ up to its pooling: each clip's mean and mean square, `(clips, 2, 512)` in float32."""
    if dtype != torch.bfloat16 and not frames.values.is_cpu:
        return torch_campplus.campplus(weights, frames, dtype)
    kernel = backend(frames.device, len(frames.values) * _CAMPPLUS_WORK)
    return kernel.campplus(weights, frames, dtype)


def _values(frames: Frames, form: Form) -> Tensor:
    dim = len(form.origin)
    require(frames.dim == dim, f"the frames have {frames.dim} dimensions but the model has {dim}")
    return frames.values.detach().float().contiguous()


def _align(
    kernel: Backend,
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
        if values.is_cpu:  # On a GPU, waiting for their number costs more than the empty runs.
            listed, kept = (starts, lengths, speakers, rows, weights), lengths.nonzero().squeeze(1)
            starts, lengths, speakers, rows, weights = (each[kept] for each in listed)
    scales = None if weights is None or weights.dtype == torch.bool else weights.double()

    size, width = form.bias.shape[1], 1 + order * frames.dim
    totals = values.new_zeros(count, dtype=torch.float64)
    moments = totals.new_zeros(count, size if order else 0, width)
    first, last = my_share(len(starts))
    step = max(_MOMENTS_AT_ONCE[frames.device.type] // (size * width), torch.get_num_threads())
    for at in range(first, last, step):
        runs = slice(at, min(at + step, last))
        total, moment = kernel.accumulate(
            values, starts[runs], lengths[runs], speakers[runs], pieces.longest, form, order
        )
        if scales is not None:
            total, moment = total * scales[runs], moment.mul_(scales[runs, None, None].float())
        totals.index_add_(0, rows[runs], total.double())
        moments.index_add_(0, rows[runs], moment.double())
    return sum_of_shares(totals), sum_of_shares(moments)
