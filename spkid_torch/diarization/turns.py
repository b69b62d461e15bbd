"""From one recording to its turns. Times are in blocks of 10 ms until the end."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, pairwise

import numpy as np
import torch

from spkid_torch import listening
from spkid_torch.audio import vad
from spkid_torch.audio.decoding import Source, channels_of
from spkid_torch.audio.extraction import Extractor
from spkid_torch.audio.speech import Speech
from spkid_torch.errors import AudioError
from spkid_torch.storage import Stored

_WINDOW, _HOP, _SHORTEST = 150, 50, 30
_MARGIN, _BRIEF_PAUSE, _LONGEST_PAUSE = 10, 15, 70
_WINDOWS_AT_ONCE = 400  # They are clustered a few minutes at a time, so time grows linearly.
_MOST_NAMED = 4000  # Blocks of a cluster, spread over it. More would change nothing.
_VAD_AT_ONCE = 30_000
_SPEECH = 0.25
_CHANGE_COST = 0.3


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
    chances = _chances(speech, extractor)
    regions = _regions(speech, chances)
    if not len(regions):
        return []
    spans = np.concatenate([_windows(*region) for region in regions])
    labels = _labelled(stored, extractor, speech, spans, speakers)
    pieces = list(_pieces(spans, labels, chances))
    voices, guests, turns = (
        _named(stored, extractor, speech, pieces, false_accept),
        dict[int, int](),
        list[Turn](),
    )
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
    turns: list[Turn] = []
    problems = []
    for channel in range(total := channels_of(source)):
        own, guests = (
            replace(extractor, channel=channel),
            max((t.guest or 0 for t in turns), default=0),
        )
        try:
            found = diarize(stored, own, own.whole(source), speakers, false_accept)
            turns += [
                replace(t, channel=channel, guest=t.guest and t.guest + guests) for t in found
            ]
        except AudioError as error:
            problems.append(error)
            if len(problems) == total or "digital silence" not in str(error):
                raise
    return sorted(turns, key=lambda turn: turn.start)


def with_guests_named(turns: Sequence[Turn], enrolled: Sequence[str]) -> list[Turn]:
    taken = set(enrolled)
    free = (label for number in count(1) if (label := f"guest-{number}") not in taken)
    labels = dict(zip(sorted({turn.guest for turn in turns if turn.guest}), free, strict=False))
    return [replace(turn, speaker=labels[turn.guest]) if turn.guest else turn for turn in turns]


def _chances(speech: Speech, extractor: Extractor) -> np.ndarray:
    if not extractor.detects:
        return np.ones(len(speech.blocks))
    parts = (
        speech.only(np.s_[at : at + _VAD_AT_ONCE])
        for at in range(0, len(speech.blocks), _VAD_AT_ONCE)
    )
    return np.concatenate(
        [vad.by_block([part], extractor.front_end.sample_rate)[0] for part in parts]
    )


def _regions(speech: Speech, chances: np.ndarray) -> np.ndarray:
    """`(regions, 2)`: stretches of speech without a pause, or a cut of digital silence."""
    kept = np.flatnonzero(vad.near_speech(chances, _MARGIN / 100, _SPEECH))
    runs = np.split(kept, np.flatnonzero(np.diff(speech.blocks[kept]) > _BRIEF_PAUSE) + 1)
    shortest = min(_SHORTEST, len(speech.blocks))
    bounds = [(run[0], run[-1] + 1) for run in runs if len(run) >= shortest]
    return np.array([each for each in bounds if vad.has_speech(chances[slice(*each)])])


def _windows(first: int, last: int) -> np.ndarray:
    size = min(_WINDOW, last - first)
    starts = np.linspace(first, last - size, 1 + round((last - first - size) / _HOP + 0.3)).astype(
        int
    )
    return np.stack([starts, starts + size if len(starts) > 1 else [last]], 1)


def _labelled(
    stored: Stored, extractor: Extractor, speech: Speech, spans: np.ndarray, count: int | None
) -> np.ndarray:
    """Each window's voice."""
    from spkid_torch.diarization import clustering  # SciPy is slow to import.

    band, totals, parts, fits = stored.bands[-1 if speech.narrowband else 0], [], [], []
    extractor = replace(extractor, front_end=band.front_end)
    same = clustering.SAME_IF_NORMALISED if band.model.cohort else clustering.SAME
    for own in np.array_split(spans, -(-len(spans) // _WINDOWS_AT_ONCE)):
        clips = [speech.only(np.s_[first:last]) for first, last in own]
        vectors = band.model.embed(extractor.frames(clips)).cpu().numpy()
        windows, labels = clustering.of_windows(vectors, own)
        # Cautiously, since what is joined here stays joined.
        caution = 0.15 if count is None else 0.3
        labels = clustering.merged(windows.grouped(labels), same + caution)[labels]
        parts.append(windows.grouped(labels))
        totals.append(np.eye(labels.max() + 1, dtype="f")[labels].T @ vectors)
        fits.append((vectors @ totals[-1].T, labels))
    sizes, sums = np.concatenate([part.sizes for part in parts]), np.concatenate(totals)
    prior = float(np.median([part.prior for part in parts]))
    whole = clustering.Clusters(sums @ sums.T, np.outer(sizes, sizes), sizes, prior)
    bounds = list(pairwise(np.cumsum([0, *map(len, totals)])))
    for part, (first, last) in zip(parts, bounds, strict=True):
        whole.sums[first:last, first:last], whole.pairs[first:last, first:last] = (
            part.sums,
            part.pairs,
        )
    voices = clustering.merged(whole, same, count)
    if count is None:
        voices = clustering.without_scraps(whole.grouped(voices))[voices]

    # Each window again, against the voices that its few minutes hold.
    cosines = []
    for (products, _), (first, last) in zip(fits, bounds, strict=True):
        members = np.eye(voices.max() + 1, dtype="f")[voices[first:last]]
        norms = np.sqrt(
            np.einsum("ik,ij,jk->k", members, sums[first:last] @ sums[first:last].T, members)
        )
        cosines.append(np.where(norms > 0, products @ members / np.maximum(norms, 1e-9), -9))
    return _smoothed(np.concatenate(cosines) / max(prior, 1e-3) ** 0.5, spans)


def _smoothed(cosines: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """The Viterbi path, where a change of voice costs less across a pause."""
    costs = _CHANGE_COST * np.where(spans[1:, 0] < spans[:-1, 1], 1, 0.3)
    totals, earlier = cosines[0], np.zeros(cosines.shape, int)
    for at, cost in enumerate(costs, 1):
        stays = totals >= totals.max() - cost
        earlier[at] = np.where(stays, np.arange(len(totals)), totals.argmax())
        totals = np.maximum(totals, totals.max() - cost) + cosines[at]
    path = np.full(len(cosines), totals.argmax())
    for at in range(len(cosines) - 1, 0, -1):
        path[at - 1] = earlier[at, path[at]]
    return path


def _pieces(
    spans: np.ndarray, labels: np.ndarray, chances: np.ndarray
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
            change = near[(chances[near] + np.abs(near - middle) / (8 * _HOP)).argmin()]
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
    heard = listening.hear(stored, extractor, clips)
    scores, best = stored.model.normalised(heard.scores).max(1)
    bars = listening.thresholds(stored, heard, false_accept, claimed=False)
    known = torch.ones_like(best) if bars is None else scores > bars.gather(1, best[:, None])[:, 0]
    names = [stored.names[at] if named else None for at, named in zip(best, known, strict=True)]
    return dict(zip(blocks, zip(names, scores.tolist(), strict=True), strict=True))
