"""From speech to scores and thresholds, with each clip in the band that suits it."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from spkid_torch.audio.decoding import Source
from spkid_torch.audio.extraction import Extractor
from spkid_torch.audio.speech import Speech
from spkid_torch.errors import require
from spkid_torch.evaluation.scored import Scored
from spkid_torch.storage import Band, Stored

_PLAINLY = 0.75  # Of the score that one voice seldom falls to.


def extractor_for(stored: Stored, channel: int | None) -> Extractor:
    bands = "both" if stored.telephone else "any" if stored.narrowband else "wide"
    return Extractor(
        stored.front_end, channel, stored.shortest, bands=bands, detects=not stored.synthetic
    )


def for_telephone(extractor: Extractor, band: Band) -> Extractor:
    """The extractor for the telephone band."""
    return replace(extractor, front_end=band.front_end, telephone=True)


def score(
    stored: Stored,
    extractor: Extractor,
    clips: Sequence[Speech],
    top: int | None = None,
    examine: bool = False,
) -> Scored:
    """With `top`, only so many of each clip's scores need be exact, and others may be -inf.

    A score is the telephone band's if the clip holds no more, or the speaker's enrolment did not.
    """
    scores = torch.empty(len(clips), len(stored.speakers), dtype=torch.float32)
    telephone = torch.zeros_like(scores, dtype=torch.bool)
    mixed = torch.zeros(len(clips), dtype=torch.bool)
    if stored.telephone:
        narrow = torch.tensor([clip.narrowband for clip in clips], dtype=torch.bool)
        telephone = narrow.unsqueeze(1) | (stored.model.roster().frames == 0)
    for band, wanted in zip(stored.bands, (~telephone, telephone), strict=False):
        if rows := wanted.any(1).nonzero().flatten().tolist():
            own = for_telephone(extractor, band) if band is stored.telephone else extractor
            frames = own.frames([clips[row] for row in rows])
            if examine and band.model.independent:
                found, unity = band.model.examine(frames)
                mixed[rows] |= unity < _PLAINLY * (band.calibrator.built_in().unlike or -torch.inf)
            else:
                found = band.model.shortlist(frames, top) if top else band.model(frames)
            scores[rows] = found.cpu().where(wanted[rows], scores[rows])
    return Scored(
        scores, torch.tensor([len(c.blocks) / 100 for c in clips]).float(), telephone, mixed
    )


def score_all(
    stored: Stored, extractor: Extractor, sources: Sequence[Source]
) -> tuple[Scored, list[str]]:
    """The scores, and the clips' digests. An `AudioError` names every unusable clip."""
    require(bool(stored.speakers), "nobody is enrolled; enrol a speaker first")
    parts, digests = [score(stored, extractor, [])], []
    for clips in extractor.usable(sources):
        parts.append(score(stored, extractor, clips))
        digests += [clip.digest for clip in clips]
    return Scored(*map(torch.cat, zip(*parts, strict=True))), digests


def thresholds(
    stored: Stored, scored: Scored, false_accept: float | None, claimed: bool
) -> Tensor | None:
    """`(clips, speakers)`, for the normalised scores. None means a closed set."""
    if stored.threshold(false_accept, claimed) is None:
        return None
    rate, among = false_accept or stored.false_accept, 1 if claimed else len(stored.speakers)
    bands = _used(stored, scored)
    return _merged(
        scored,
        [b.calibrator.thresholds(b.model.roster(), scored.seconds, rate, among) for b in bands],
    )


def probabilities(stored: Stored, scored: Scored, claimed: bool) -> Tensor | None:
    given = (
        scored.seconds,
        stored.model.normalised(scored.scores),
        1 if claimed else len(stored.speakers),
    )
    return _merged(
        scored,
        [b.calibrator.probabilities(b.model.roster(), *given) for b in _used(stored, scored)],
    )


def _used(stored: Stored, scored: Scored) -> list[Band]:
    return stored.bands[: 1 + bool(scored.telephone.any())]


def _merged(scored: Scored, by_band: list[Tensor | None]) -> Tensor | None:
    wide, narrow = by_band[0], by_band[-1]
    return None if wide is None or narrow is None else narrow.where(scored.telephone, wide)
