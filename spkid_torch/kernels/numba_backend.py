"""The kernels fused for the CPU. This file shares the work out and launches them."""

import threading
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from spkid_torch.frames import Frames
from spkid_torch.kernels import numba_accumulate, numba_score, torch_campplus
from spkid_torch.kernels.form import Form
from spkid_torch.kernels.lanes import QUICK_PAIRS, WIDTH
from spkid_torch.kernels.packing import DTYPE, PACK
from spkid_torch.kernels.tiles import Kernel
from spkid_torch.kernels.torch_campplus import GAP, runs, steps_of
from spkid_torch.parts import Part

_CAMPPLUS_STEPS = 320 * PACK  # That a worker takes at once.
_launching = threading.Lock()  # Numba's fallback thread pool takes one caller at a time.


def search(
    values: Tensor, offsets: Tensor, form: Form, speakers: Tensor | None, rough: bool
) -> Tensor:
    if speakers is None:
        speakers = torch.arange(len(form.bias)).unsqueeze(0)
    count, tiles = len(offsets) - 1, -(-len(values) // WIDTH)
    workers = max(1, min(_threads(), tiles))
    edges = (torch.arange(workers + 1) * tiles // workers * WIDTH).clamp_max(len(values))
    firsts = torch.searchsorted(offsets, edges[:-1], right=True) - 1
    totals = torch.zeros(count + workers, speakers.shape[1], dtype=torch.float64)
    if tiles:
        weights, balance, steps = form.weights, form.origin[:0], form.origin[:0]
        if rough and QUICK_PAIRS:
            integers, balance, steps = form.quantised
            weights = integers.contiguous().view(torch.float32)
        arrays = _arrays(weights.flatten(0, 1), form.bias, form.origin, form.shared, balance, steps)
        given = numba_score.Operands(form.soft, *arrays, *_arrays(values, offsets, speakers))
        _launch(numba_score.score, given, *_arrays(edges, firsts, totals))
        totals[:count].index_add_(0, firsts, totals[count:].clone())
    return totals[:count]


def accumulate(
    values: Tensor,
    starts: Tensor,
    lengths: Tensor,
    speakers: Tensor,
    longest: int,
    form: Form,
    order: int,
) -> tuple[Tensor, Tensor]:
    workers, ends = _threads(), lengths.cumsum(0)
    edges = torch.searchsorted(ends, torch.arange(workers + 1) * ends[-1] // workers, right=True)
    edges[0] = 0
    totals = values.new_empty(len(starts))
    moments = values.new_empty(len(starts), form.bias.shape[1], 1 + order * values.shape[1])
    _launch(
        numba_accumulate.accumulate,
        *_arrays(form.weights.flatten(0, 1), form.bias, form.origin, form.shared),
        form.soft,
        *_arrays(values, starts, lengths, speakers, edges, totals, moments),
    )
    return totals, moments


def nearest(terms: Tensor, form: Form, speakers: Tensor) -> Tensor:
    cells = torch.empty(terms.shape[:2], dtype=torch.int64)
    operands = form.weights.flatten(0, 1), form.bias, terms, speakers, cells
    _launch(numba_accumulate.nearest, *_arrays(*operands))
    return cells


def _threads() -> int:
    return min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)


def campplus(weights: Part, frames: Frames, dtype: torch.dtype) -> Tensor:
    if dtype != DTYPE:
        return torch_campplus.campplus(weights, frames, dtype)
    from spkid_torch.kernels.numba_campplus import Weights, moments, packed

    steps = steps_of(np.diff(frames.bounds))
    most = min(_CAMPPLUS_STEPS, int(steps.sum() / _threads() * 1.1) + GAP * len(steps))
    groups, out = np.array(runs(frames, most)), frames.values.new_empty(len(frames), 2, 512)
    edges = np.linspace(0, len(groups), min(_threads(), len(groups)) + 1).round().astype(np.int64)
    given = Weights(*_arrays(*weights.derived(packed, weights))), *_arrays(frames.values)
    longest = max(most, int(steps.max()) + GAP)
    _launch(moments, *given, frames.bounds, groups, edges, longest, out.numpy())
    return out


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


def _launch(kernel: Kernel, *arguments: Any) -> None:
    if _threads() == 1:  # As in a forked worker, which Numba ends if it touches the parent's pool.
        kernel.serial(*arguments)
        return
    threads = torch.get_num_threads()
    with _launching:
        numba.set_num_threads(_threads())
        kernel.parallel(*arguments)
    if torch.get_num_threads() != threads:  # Numba's start-up resets the shared OpenMP pool.
        torch.set_num_threads(threads)
