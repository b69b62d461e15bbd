"""Who speaks when: short windows find the changes of speaker, and whole turns are then named."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from spkid_torch.audio.silence import BLOCKS_A_SECOND
from spkid_torch.audio.speech import Speech

LONGEST_PAUSE = 0.6
"""Seconds of quiet that belong to a turn. The rest of a pause belongs to nobody."""

# In blocks of 10 ms.
_WINDOW, _STEP = 100, 25
_FINE_WINDOW, _FINE_STEP, _REACH = 30, 5, 40
_SHORTEST, _LAPSE = 30, 150

_CHANGE_COST = 1.2  # In units of the median lead of a window's best speaker over the next.
_WAY_UP = 0.3
_WINDOWS_AT_ONCE = 256


@dataclass(frozen=True)
class Turn:
    """`speaker` is None for a voice that is not enrolled."""

    start: float
    end: float
    speaker: str | None
    score: float


Scorer = Callable[[Sequence[Tensor]], Tensor]
"""Turns waveforms into `(waveforms, speakers)`."""


def turns(
    speech: Speech,
    evidence: Scorer,
    threshold: float | None,
    median: float | None,
    names: list[str],
) -> list[Turn]:
    """The turns in order, each with its best speaker's evidence.

    `median` is the median of an impostor's best score. For a closed set, both are None.
    """
    blocks = torch.from_numpy(speech.samples).view(len(speech.blocks), -1)

    def scores(spans: Sequence[tuple[int, int]]) -> np.ndarray:
        waveforms = [blocks[first:last].flatten() for first, last in spans]
        firsts = range(0, len(spans), _WINDOWS_AT_ONCE)
        return np.concatenate(
            [evidence(waveforms[at : at + _WINDOWS_AT_ONCE]).cpu().numpy() for at in firsts]
        )

    def around(centres: np.ndarray, window: int) -> np.ndarray:
        inside = centres.clip(0, len(blocks) - 1).tolist()
        return scores([(max(at - window // 2, 0), at + window // 2) for at in inside])

    edges, pauses = [0], _pauses(speech.blocks)
    for change in _changes(around, len(blocks), median).tolist():
        # A change that is found near a pause happened in it.
        close = pauses[abs(pauses - change) <= _REACH]
        edge = int(close[abs(close - change).argmin()]) if len(close) else change
        if min(edge - edges[-1], len(blocks) - edge) >= _SHORTEST:
            edges.append(edge)
    spans, found = list(pairwise([*edges, len(blocks)])), []
    for span, row in zip(spans, scores(spans), strict=True):
        name = names[row.argmax()] if threshold is None or row.max() > threshold else None
        found += [
            Turn(*times, name, float(row.max())) for times in _times(speech.blocks[slice(*span)])
        ]
    return _merged(found)


def _changes(
    around: Callable[[np.ndarray, int], np.ndarray], length: int, median: float | None
) -> np.ndarray:
    """The blocks at which the voice changes. `around` scores windows of a size at given blocks."""
    windows = around(np.arange(_STEP // 2, length, _STEP), _WINDOW)
    nobody = windows.shape[1]
    if median is not None:
        windows = np.column_stack([windows, _nobodys(windows, median)])
    path = best_path(windows)
    runs = np.split(np.arange(len(path)), np.flatnonzero(np.diff(path)) + 1)
    for run in runs[1:-1]:
        # So brief a lapse is a breath or a change of speaker, far more often than a stranger.
        if path[run[0]] == nobody and len(run) * _STEP <= _LAPSE:
            path[run] = np.where(run < run.mean(), path[run[0] - 1], path[run[-1] + 1])
    changes = np.flatnonzero(np.diff(path)) + 1
    places, before, after = changes * _STEP, path[changes - 1], path[changes]
    # Between two known speakers, brief windows need only choose one or the other.
    (known,) = np.nonzero(np.maximum(before, after) < nobody)
    if len(known):
        shifts, rows = np.arange(-_REACH, _REACH + 1, _FINE_STEP), np.arange(len(known))
        near = around((places[known, None] + shifts[:-1] + _FINE_STEP // 2).ravel(), _FINE_WINDOW)
        near = near.reshape(len(known), len(shifts) - 1, -1)
        leads = near[rows, :, before[known]] - near[rows, :, after[known]]
        places[known] += shifts[np.pad(leads, ((0, 0), (1, 0))).cumsum(1).argmax(1)]
    return places


def _nobodys(windows: np.ndarray, median: float) -> np.ndarray:
    """Nobody's score for each window: part of the way from a stranger's to its best speaker's own.

    How well a speaker scores depends on the recording, so a fixed level would either cut up their
    turns or add strangers to them.
    """
    best, score = windows.argmax(1), windows.max(1)
    own = np.zeros(windows.shape[1])
    for speaker in np.unique(best):
        own[speaker] = np.quantile(score[best == speaker], 0.7)
    return median + _WAY_UP * np.maximum(own[best] - median, 0)


def best_path(scores: np.ndarray) -> np.ndarray:
    """Viterbi over `(windows, speakers)`, where a change of speaker has a cost."""
    best = np.sort(scores)[:, -2:]
    cost = _CHANGE_COST * np.median(best[:, -1] - best[:, 0])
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
