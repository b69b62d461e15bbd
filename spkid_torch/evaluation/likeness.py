"""Noticing audio that was given under the wrong name, or as a stranger's."""

import torch
from torch import Tensor

from spkid_torch.frames import Frames
from spkid_torch.models import SpeakerModel

_ALIKE = 0.005  # A voice sounds like another if fewer strangers than this come as close.
_SURELY_ALIKE = 7  # A score that strangers seldom reach, even on the same microphone.


def _alike(model: SpeakerModel, probes: dict[int, Tensor]) -> float | None:
    """The score from which a probe sounds like another speaker, if there is anything to judge."""
    if not probes or model.speakers == 1:
        return None
    threshold = model.threshold(_ALIKE, model.speakers - 1)
    # A lone pair sets the threshold by its own likeness, so could never pass it.
    return min(threshold, _SURELY_ALIKE) if threshold and model.speakers == 2 else threshold


def misnamed(model: SpeakerModel, probes: dict[int, Tensor], names: list[str]) -> list[str]:
    """Ask the model, before it has heard them, whose a known speaker's new recordings are."""
    if (threshold := _alike(model, probes)) is None:
        return []
    best, others = model(Frames.pack(list(probes.values()))).max(1)
    return [
        f"the new audio of {names[own]} sounds more like {names[other]}; if it is theirs,"
        f" remove {names[own]} and enrol them again"
        for own, score, other in zip(probes, best.tolist(), others.tolist(), strict=True)
        if other != own and score > threshold
    ]


def lookalikes(
    before: SpeakerModel, model: SpeakerModel, probes: dict[int, Tensor], names: list[str]
) -> list[str]:
    """Compare each new voice with those that came before it."""
    # A double raises the threshold that should catch it, so the earlier one serves where it can.
    if (threshold := _alike(before if before.speakers > len(probes) else model, probes)) is None:
        return []
    scores = model(Frames.pack(list(probes.values()))).cpu()
    later = torch.arange(model.speakers) >= torch.tensor(list(probes)).unsqueeze(1)
    best, others = scores.masked_fill(later, -torch.inf).max(1)
    return [
        f"{names[new]} sounds like {names[other]}; check that they are two people"
        for new, score, other in zip(probes, best.tolist(), others.tolist(), strict=True)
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
