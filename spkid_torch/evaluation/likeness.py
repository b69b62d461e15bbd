"""Noticing audio that was given under the wrong name, or as a stranger's."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from spkid_torch.errors import some
from spkid_torch.models import SpeakerModel, Supervectors

_ALIKE = 0.005  # A voice sounds like another if fewer strangers than this come as close.
_SURELY_ALIKE = 7  # A score that strangers seldom reach, even on the same microphone.
_SURELY_UNLIKE = 3  # A score that one voice seldom falls to, even on another day.


class Doubt(NamedTuple):
    """Some of a speaker's clips, and their score against the rest of that speaker's audio."""

    speaker: int
    clips: list[str]
    score: float


def doubts(
    model: Supervectors, statistics: Sequence[Tensor], labels: Tensor, clips: Sequence[str]
) -> list[Doubt]:
    """Divide each speaker's clips in the ways most likely to part two voices, and score those.

    `statistics` has a row for each clip, and each speaker's lie together.
    """
    speakers, counts = (each.tolist() for each in labels.unique_consecutive(return_counts=True))
    vectors = model.embed(*statistics)
    scores, found, rows, first = model.compare(vectors, vectors).cpu(), [], [], 0
    for speaker, count in zip(speakers, counts, strict=True):
        own = torch.arange(first, first := first + count)
        for part in _divisions(scores[own][:, own]):
            found.append((speaker, [clips[at] for at in own[part].tolist()]))
            rows += [own[part].tolist(), own[~part].tolist()]
    if not found:
        return []
    sides = model.embed(*(torch.stack([each[row].sum(0) for row in rows]) for each in statistics))
    across = model.compare(sides[::2], sides[1::2]).diagonal().tolist()
    return [Doubt(*each, score) for each, score in zip(found, across, strict=True)]


def _divisions(scores: Tensor) -> list[Tensor]:
    """Masks of the least typical clip, and of the smaller side of the main difference."""
    count = len(scores)
    if count < 2:
        return []
    scores = scores.clone().fill_diagonal_(
        float(scores.sum() - scores.trace()) / (count**2 - count)
    )
    odd = torch.arange(count) == scores.sum(1).argmin()
    centred = scores - scores.mean(0) - scores.mean(1, keepdim=True) + scores.mean()
    side = torch.linalg.eigh(centred).eigenvectors[:, -1] > 0
    side = side if 2 * side.sum() <= count else ~side
    return [odd, side] if side.sum() > 1 else [odd]


def mixed(model: SpeakerModel, found: Sequence[Doubt], names: list[str]) -> dict[int, str]:
    """A warning for each speaker whose audio seems to hold more than one voice."""
    # On a shared microphone all voices score higher, but one brief clip may not.
    several = max(model.threshold(0.05, 1) or 0, _SURELY_UNLIKE)
    return {
        speaker: f"{names[speaker]} may be more than one person: {some(clips)} and their other"
        f" audio sound unlike; if so, remove {names[speaker]} and enrol them again"
        for speaker, clips, score in sorted(found, key=lambda each: len(each.clips))
        if score < (several if len(clips) > 1 else _SURELY_UNLIKE)
    }


def _alike(model: SpeakerModel) -> float | None:
    """The score from which a voice sounds like another speaker, if there is anything to judge."""
    if model.speakers < 2:
        return None
    threshold = model.threshold(_ALIKE, model.speakers - 1)
    # A lone pair sets the threshold by its own likeness, so could never pass it.
    return min(threshold, _SURELY_ALIKE) if threshold and model.speakers == 2 else threshold


def misnamed(
    model: SpeakerModel, scores: Tensor, speakers: list[int], names: list[str]
) -> dict[int, str]:
    """`scores` are those of known `speakers`' new audio, before the model has heard it."""
    if (threshold := _alike(model)) is None:
        return {}
    best, others = scores.max(1)
    return {
        own: f"the new audio of {names[own]} sounds more like {names[other]}; if it is theirs,"
        f" remove {names[own]} and enrol them again"
        for own, score, other in zip(speakers, best.tolist(), others.tolist(), strict=True)
        if other != own and score > threshold
    }


def lookalikes(before: SpeakerModel, model: Supervectors, names: list[str]) -> list[str]:
    """Compare each new voice with those that came before it."""
    new = torch.arange(before.speakers, model.speakers)
    # A double raises the threshold that should catch it, so the earlier one serves where it can.
    if not len(new) or not (threshold := _alike(before if before.speakers > len(new) else model)):
        return []
    scores = model.compare(model.voices[before.speakers :]).cpu()
    later = torch.arange(model.speakers) >= new.unsqueeze(1)
    best, others = scores.masked_fill(later, -torch.inf).max(1)
    return [
        f"{names[own]} sounds like {names[other]}; check that they are two people"
        for own, score, other in zip(new.tolist(), best.tolist(), others.tolist(), strict=True)
        if score > threshold
    ]


def enrolled_among(model: SpeakerModel, evidence: Tensor) -> list[int]:
    """The rows of strangers' `(clips, speakers)` that seem to be an enrolled speaker's.

    They lie five deviations above the other rows, or where the model expects no stranger at all.
    """
    best = evidence.amax(1)
    above = best - best.median()
    suspect = above > 5 * 1.48 * above.abs().median()
    if threshold := model.threshold(_ALIKE, model.speakers):
        suspect |= best > max(threshold, _SURELY_ALIKE)
    return suspect.nonzero().flatten().tolist()
