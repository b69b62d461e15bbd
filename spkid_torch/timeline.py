"""Who speaks when: short windows find the changes of speaker, and whole turns are then named."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from spkid_torch.data.silence import BLOCKS_A_SECOND
from spkid_torch.data.speech import Speech

LONGEST_PAUSE = 0.6
"""Seconds of quiet that belong to a turn. The rest of a pause belongs to nobody."""

# In blocks of 10 ms.
_WINDOW, _STEP = 100, 25
_FINE_WINDOW, _FINE_STEP, _REACH = 30, 5, 40
_SHORTEST = 30

_CHANGE_COST = 1.2  # In units of the median lead of a window's best speaker over the next.
_WINDOWS_AT_ONCE = 256


@dataclass(frozen=True)
class Turn:
    """`speaker` is None for a voice that is not enrolled."""

    start: float
    end: float
    speaker: str | None
    score: float


def turns(
    speech: Speech,
    score: Callable[[Sequence[Tensor]], Tensor],
    name: Callable[[Tensor], Sequence[tuple[str | None, float]]],
) -> list[Turn]:
    """`score` turns waveforms into `(waveforms, speakers)`, and `name` decides on each row."""
    blocks = torch.from_numpy(speech.samples).view(len(speech.blocks), -1)

    def scores(spans: Sequence[tuple[int, int]]) -> Tensor:
        waveforms = [blocks[first:last].flatten() for first, last in spans]
        firsts = range(0, len(spans), _WINDOWS_AT_ONCE)
        return torch.cat([score(waveforms[at : at + _WINDOWS_AT_ONCE]).cpu() for at in firsts])

    def around(centres: Iterable[int], window: int) -> np.ndarray:
        inside = (min(max(at, 0), len(blocks) - 1) for at in centres)
        return scores([(max(at - window // 2, 0), at + window // 2) for at in inside]).numpy()

    windows = around(range(_STEP // 2, len(blocks), _STEP), _WINDOW)
    speakers = windows.shape[1]
    if speakers == 1:  # With nobody else, the rival is the recording's own mean score.
        windows = np.concatenate([windows, np.full_like(windows, windows.mean())], 1)
    path = best_path(windows)
    changes = np.flatnonzero(np.diff(path)) + 1
    places = changes * _STEP
    if len(changes) and speakers > 1:
        # Near each change, brief windows need only choose between its two speakers.
        shifts = np.arange(-_REACH, _REACH + 1, _FINE_STEP)
        near = around((places[:, None] + shifts[:-1] + _FINE_STEP // 2).ravel(), _FINE_WINDOW)
        near, rows = near.reshape(len(changes), len(shifts) - 1, -1), np.arange(len(changes))
        leads = near[rows, :, path[changes - 1]] - near[rows, :, path[changes]]
        places += shifts[np.pad(leads, ((0, 0), (1, 0))).cumsum(1).argmax(1)]
    edges, pauses = [0], _pauses(speech.blocks)
    for place in places.tolist():
        # A change that is found near a pause happened in it.
        close = pauses[abs(pauses - place) <= _REACH]
        edge = int(close[abs(close - place).argmin()]) if len(close) else place
        if min(edge - edges[-1], len(blocks) - edge) >= _SHORTEST:
            edges.append(edge)
    spans = list(pairwise([*edges, len(blocks)]))
    found = [
        Turn(start, end, *decision)
        for span, decision in zip(spans, name(scores(spans)), strict=True)
        for start, end in _times(speech.blocks[slice(*span)])
    ]
    return _merged(found)


def best_path(scores: np.ndarray) -> np.ndarray:
    """Viterbi over `(windows, speakers)`, where a change of speaker has a cost."""
    second, first = np.partition(scores, -2)[:, -2:].T
    cost = _CHANGE_COST * np.median(first - second)
    totals, stayed = np.zeros(scores.shape[1]), np.empty(scores.shape, bool)
    path = np.empty(len(scores) + 1, int)
    for window, row in enumerate(scores):
        path[window] = totals.argmax()
        changing = totals[path[window]] - cost
        stayed[window] = totals >= changing
        totals = np.maximum(totals, changing) + row
    path[-1] = totals.argmax()
    for window in reversed(range(len(scores))):
        if stayed[window, path[window + 1]]:
            path[window] = path[window + 1]
    return path[1:]


def _pauses(blocks: np.ndarray) -> np.ndarray:
    """The places at which more than a brief gap was cut out of the recording."""
    return np.flatnonzero(np.diff(blocks) > _STEP) + 1


def _times(blocks: np.ndarray) -> Iterator[tuple[float, float]]:
    """The stretches of the recording that these blocks came from."""
    for stretch in np.split(blocks, _pauses(blocks)):
        yield int(stretch[0]) / BLOCKS_A_SECOND, int(stretch[-1] + 1) / BLOCKS_A_SECOND


def _merged(found: list[Turn]) -> list[Turn]:
    merged = found[:1]
    for turn in found[1:]:
        last = merged[-1]
        if turn.speaker == last.speaker and turn.start - last.end <= _STEP / BLOCKS_A_SECOND:
            merged[-1] = replace(last, end=turn.end, score=max(last.score, turn.score))
        else:
            merged.append(turn)
    return merged
