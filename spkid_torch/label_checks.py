"""Warnings of audio that was given under the wrong name, or as a stranger's."""

from collections.abc import Sequence

from torch import Tensor

from spkid_torch.errors import abridged
from spkid_torch.models.base import Likeness
from spkid_torch.storage import Band

_ALIKE = 0.005  # A voice sounds like another if fewer impostors than this come as close.


def of_enrolment(
    found: Likeness, before: Band, after: Band, names: list[str], clips: Sequence[str]
) -> list[str]:
    built_in = after.calibrator.built_in()
    # Audio under a wrong name makes two voices alike, and so raises the threshold that should
    # catch it. The earlier one serves where it can.
    judge = before if 2 * before.model.speakers > len(names) else after
    warnings = {}
    if (one := _threshold(judge, 0.05, 1)) is not None:
        for own, _, score, rows in sorted(found.within, key=lambda each: len(each.clips)):
            # On a shared microphone all voices score higher, but one brief clip may not.
            if score < max(built_in.unlike, one if len(rows) > 1 else 0):
                warnings[own] = (
                    f"{names[own]} may be more than one person:"
                    f" {abridged([clips[row] for row in rows])} and their other audio sound"
                    " unlike; if so, take the other's out with remove --clip"
                )
    if found.known and (alike := _alike(before)):
        warnings |= {
            own: f"the new audio of {names[own]} sounds more like {names[other]}; if it is"
            " theirs, take it out with remove --clip"
            for own, other, score, _ in found.known
            if other != own and score > alike
        }
    alike = _alike(judge) if found.new else None
    return [*warnings.values()] + [
        f"{names[own]} sounds like {names[other]}; check that they are two people"
        for own, other, score, _ in found.new
        if alike and score > alike
    ]


def enrolled_among(band: Band, scores: Tensor) -> list[int]:
    """The rows of impostors' `(clips, speakers)` that seem to be an enrolled speaker's.

    They lie five deviations above the other rows, or where the model expects no impostor at all.
    """
    best = scores.amax(1)
    above = best - best.median()
    suspect = above > 5 * 1.48 * above.abs().median()
    if threshold := _threshold(band, _ALIKE, band.model.speakers):
        suspect |= best > max(threshold, band.calibrator.built_in().alike)
    return suspect.nonzero().flatten().tolist()


def _threshold(band: Band, false_accept: float, among: int) -> float | None:
    roster, built_in = band.model.roster(), band.calibrator.built_in()
    return built_in.typical(roster, false_accept, among) if roster.frames.any() else None


def _alike(band: Band) -> float | None:
    """The score from which a voice sounds like another speaker, if there is anything to judge."""
    others = band.model.speakers - 1
    threshold = _threshold(band, _ALIKE, others) if others > 0 else None
    if threshold and others > 1:  # With few enrolled, the calibrator's tail is a cautious guess.
        named = _threshold(band, 0.05, others) or 0
        return min(threshold, max(named, 0.8 * band.calibrator.built_in().alike))
    # A lone pair sets the threshold by its own likeness, so could never pass it.
    return (
        min(threshold, band.calibrator.built_in().alike) if threshold and others == 1 else threshold
    )
