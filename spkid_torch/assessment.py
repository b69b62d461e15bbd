"""Calibrating and evaluating a model, on clips that it has not heard."""

from collections.abc import Sequence
from itertools import chain, compress

from torch import Tensor

from spkid_torch import scoring
from spkid_torch.audio.decoding import Source, name_of
from spkid_torch.audio.extraction import Extractor
from spkid_torch.calibration import Empirical, check_rate
from spkid_torch.errors import CorpusError, TooLittleSoundError, abridged, require
from spkid_torch.evaluation import trials
from spkid_torch.evaluation.scored import UniqueClips
from spkid_torch.label_checks import enrolled_among
from spkid_torch.storage import Band, Stored


def calibrated(
    stored: Stored, extractor: Extractor, sources: Sequence[Source]
) -> tuple[Stored, list[str]]:
    """Each band is fitted on the clips that it would judge, or on simulated calls."""
    sources, warnings = _speaking(extractor, sources)
    found, bands = _unheard(stored, extractor, sources), stored.bands
    scores, seconds = stored.model.normalised(found.scored.scores), found.scored.seconds
    warnings += found.warnings + [
        f"{found.names[row]}: sounds like {stored.names[int(scores[row].argmax())]};"
        " if it is, take it out and calibrate again"
        for row in enrolled_among(bands[0], scores)
    ]

    def fitted(band: Band, scores: Tensor, seconds: Tensor) -> Band:
        given = band.model.roster(), scores, seconds, found.digests, stored.false_accept
        return band._replace(calibrator=Empirical.fit(band.calibrator, *given))

    wide = ~found.scored.telephone.all(1)
    if not stored.telephone or (int(wide.sum()) + 1) * stored.false_accept >= 1:
        bands[0] = fitted(bands[0], scores[wide], seconds[wide])
    else:
        warnings.append(
            f"only {int(wide.sum())} of the clips are wideband, so the threshold for such clips"
            " stays the built-in one; give more to calibrate that too"
        )
    if telephone := stored.telephone:
        calls = scoring.for_telephone(extractor, telephone)
        scored = _unheard(stored.with_bands([telephone]), calls, sources).scored
        bands[1] = fitted(telephone, scored.scores, scored.seconds)
    stored.with_bands(bands[-1:]).threshold()  # Refuses too few clips.
    return stored.with_bands(bands), warnings


def evaluated(
    stored: Stored,
    extractor: Extractor,
    clips: Sequence[tuple[str, Source]],
    strangers: Sequence[Source] | None,
    false_accept: float | None,
    skip_bad: bool,
) -> trials.Evaluation:
    if unknown := sorted({name for name, _ in clips} - {*stored.names}):
        raise CorpusError(
            f"not enrolled: {abridged(unknown)}; enrol them, or give them as strangers"
        )
    check_rate(rate := stored.false_accept if false_accept is None else false_accept)
    threshold = None if stored.threshold() is None else stored.threshold(rate)
    skipped: list[str] = []
    if skip_bad:
        usable, skipped = extractor.sorted_out(
            [*(source for _, source in clips), *(strangers or ())]
        )
        good = set(map(id, usable))
        clips = [clip for clip in clips if id(clip[1]) in good]
        strangers = strangers and [each for each in strangers if id(each) in good]
    strangers, speechless = _speaking(extractor, strangers) if strangers else (strangers, [])
    own = _unheard(stored, extractor, [source for _, source in clips], [name for name, _ in clips])
    others = None if strangers is None else _unheard(stored, extractor, strangers)
    thresholds = [
        scoring.thresholds(stored, each.scored, rate, False)
        if each and threshold is not None
        else None
        for each in (own, others)
    ]
    evaluation = trials.evaluate(
        stored.model, stored.names, own, others, threshold, rate, thresholds
    )
    if others and {*stored.bands[-1].calibrator.clips} & {*others.digests}:
        evaluation.warnings.append("the threshold was fitted to these strangers, which flatters it")
    evaluation.warnings.extend([*speechless, *(f"skipped {problem}" for problem in skipped)])
    return evaluation


def _speaking(extractor: Extractor, sources: Sequence[Source]) -> tuple[list[Source], list[str]]:
    """Strangers' clips without those too empty to judge, which could never pass, and a warning."""
    outcomes = chain.from_iterable(extractor.batches(sources))
    empty = [isinstance(each, TooLittleSoundError) for each in outcomes]
    if all(empty) or not any(empty):
        return list(sources), []
    kept = [source for source, dropped in zip(sources, empty, strict=True) if not dropped]
    names = list(map(name_of, compress(sources, empty)))
    return kept, [f"left out, for holding too little speech: {abridged(names)}"]


def _unheard(
    stored: Stored, extractor: Extractor, sources: Sequence[Source], speakers: Sequence[str] = ()
) -> UniqueClips:
    require(bool(sources), "no recordings were given")
    scored, digests = scoring.score_all(stored, extractor, sources)
    enrolled = {digest for speaker in stored.speakers for digest in speaker.clips}
    enrolled.update(stored.background_clips)
    if known := [name_of(s) for s, d in zip(sources, digests, strict=True) if d in enrolled]:
        raise CorpusError(
            f"{abridged(known)}: the model was trained on this audio; give other clips"
        )
    return UniqueClips.once_each(scored, list(map(name_of, sources)), digests, speakers)
