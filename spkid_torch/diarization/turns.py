"""From one recording to its turns. Times are in blocks of 10 ms until the end."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, pairwise

import numpy as np
import torch

from spkid_torch import scoring
from spkid_torch.audio import vad
from spkid_torch.audio.decoding import Source, channels_of
from spkid_torch.audio.extraction import Extractor
from spkid_torch.audio.speech import Speech
from spkid_torch.errors import TooLittleSoundError
from spkid_torch.storage import Stored

_WINDOW, _HOP, _SHORTEST = 150, 50, 30
_MARGIN, _BRIEF_PAUSE, _LONGEST_PAUSE = 10, 15, 70
_MOST_NAMED = 4000  # Blocks of a cluster, spread over it. More would change nothing.
_VAD_AT_ONCE = 30_000
_SPEECH = 0.25


@dataclass(frozen=True)
class Turn:
    """Seconds from the recording's start. `score` is that of all this voice's speech."""

    start: float
    end: float
    speaker: str | None
    score: float | None
    guest: int | None = None
    """Which voice it is, from 1, among those that are not enrolled."""
    channel: int | None = None


def diarize(
    stored: Stored,
    extractor: Extractor,
    speech: Speech,
    speakers: int | None = None,
    false_accept: float | None = None,
) -> list[Turn]:
    """The turns in order. A guest's `speaker` is None."""
    from spkid_torch.diarization.voices import labelled  # SciPy is slow to import.

    probabilities = _speech_probabilities(speech, extractor)
    regions = _regions(speech, probabilities)
    if not len(regions):
        return []
    spans = np.concatenate([_windows(*region) for region in regions])
    labels = labelled(stored, extractor, speech, spans, speakers)
    pieces = list(_pieces(spans, labels, probabilities))
    voices = _named(stored, extractor, speech, pieces, false_accept)
    guests, turns = dict[int, int](), list[Turn]()
    for first, last, label in pieces:
        name, score = voices[label]
        guest = None if name else guests.setdefault(label, len(guests) + 1)
        start, end = int(speech.blocks[first]) / 100, int(speech.blocks[last - 1] + 1) / 100
        same = turns and (turns[-1].speaker, turns[-1].guest) == (name, guest)
        if same and start - turns[-1].end <= _LONGEST_PAUSE / 100:
            turns[-1] = replace(turns[-1], end=end)
        else:
            turns.append(Turn(start, end, name, score, guest))
    return turns


def by_channel(
    stored: Stored,
    extractor: Extractor,
    source: Source,
    speakers: int | None,
    false_accept: float | None,
) -> list[Turn]:
    """Each channel by itself, so no guest is on two. A silent one has no turns."""
    turns, silent = list[Turn](), 0
    for channel in range(total := channels_of(source)):
        own = replace(extractor, channel=channel)
        try:
            found = diarize(stored, own, own.whole(source), speakers, false_accept)
        except TooLittleSoundError:
            if (silent := silent + 1) == total:
                raise
            continue
        guests = max((turn.guest or 0 for turn in turns), default=0)
        turns += [replace(t, channel=channel, guest=t.guest and t.guest + guests) for t in found]
    return sorted(turns, key=lambda turn: turn.start)


def with_guests_named(turns: Sequence[Turn], enrolled: Sequence[str]) -> list[Turn]:
    taken = set(enrolled)
    free = (label for number in count(1) if (label := f"guest-{number}") not in taken)
    labels = dict(zip(sorted({turn.guest for turn in turns if turn.guest}), free, strict=False))
    return [replace(turn, speaker=labels[turn.guest]) if turn.guest else turn for turn in turns]


def _speech_probabilities(speech: Speech, extractor: Extractor) -> np.ndarray:
    if not extractor.detects:
        return np.ones(len(speech.blocks))
    parts = (
        speech.only(np.s_[at : at + _VAD_AT_ONCE])
        for at in range(0, len(speech.blocks), _VAD_AT_ONCE)
    )
    return np.concatenate(
        [vad.by_block([part], extractor.front_end.sample_rate)[0] for part in parts]
    )


def _regions(speech: Speech, probabilities: np.ndarray) -> np.ndarray:
    """`(regions, 2)`: stretches of speech without a pause, or a cut of digital silence."""
    kept = np.flatnonzero(vad.near_speech(probabilities, _MARGIN / 100, _SPEECH))
    runs = np.split(kept, np.flatnonzero(np.diff(speech.blocks[kept]) > _BRIEF_PAUSE) + 1)
    shortest = min(_SHORTEST, len(speech.blocks))
    bounds = [(run[0], run[-1] + 1) for run in runs if len(run) >= shortest]
    return np.array([each for each in bounds if vad.has_speech(probabilities[slice(*each)])])


def _windows(first: int, last: int) -> np.ndarray:
    size = min(_WINDOW, last - first)
    windows = 1 + round((last - first - size) / _HOP + 0.3)
    starts = np.linspace(first, last - size, windows).astype(int)
    return np.stack([starts, starts + size if len(starts) > 1 else [last]], 1)


def _pieces(
    spans: np.ndarray, labels: np.ndarray, probabilities: np.ndarray
) -> Iterator[tuple[int, int, int]]:
    """Stretches of one voice. A change within speech goes where speech is least likely."""
    start = spans[0, 0]
    for (one, other), (label, following) in zip(pairwise(spans), pairwise(labels), strict=True):
        if one[1] <= other[0]:
            yield start, one[1], label
            start = other[0]
        elif label != following:
            middle = (one.sum() + other.sum()) // 4
            near = np.arange(max(middle - _HOP, start + 1), min(middle + _HOP, other[1]))
            change = near[(probabilities[near] + np.abs(near - middle) / (8 * _HOP)).argmin()]
            yield start, change, label
            start = change
    yield start, spans[-1, 1], labels[-1]


def _named(
    stored: Stored,
    extractor: Extractor,
    speech: Speech,
    pieces: Sequence[tuple[int, int, int]],
    false_accept: float | None,
) -> dict[int, tuple[str | None, float | None]]:
    """Each voice's name and score."""
    blocks: dict[int, list[np.ndarray]] = {}
    for first, last, label in pieces:
        blocks.setdefault(label, []).append(np.arange(first, last))
    if not stored.speakers:
        return dict.fromkeys(blocks, (None, None))
    clips = []
    for own in map(np.concatenate, blocks.values()):
        stride = -(-len(own) // _MOST_NAMED)
        kept = own[np.arange(len(own)) // (2 * _WINDOW) % stride == 0]
        clips.append(speech.only(np.resize(kept, max(len(kept), _SHORTEST))))
    scored = scoring.score(stored, extractor, clips)
    scores, best = stored.model.normalised(scored.scores).max(1)
    thresholds = scoring.thresholds(stored, scored, false_accept, claimed=False)
    known = scores > (-torch.inf if thresholds is None else thresholds[range(len(best)), best])
    names = [stored.names[at] if named else None for at, named in zip(best, known, strict=True)]
    return dict(zip(blocks, zip(names, scores.tolist(), strict=True), strict=True))
