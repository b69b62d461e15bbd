"""From scores to names."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from torch import Tensor

from spkid_torch import scoring
from spkid_torch.audio.decoding import Source, name_of
from spkid_torch.audio.extraction import Extractor
from spkid_torch.audio.speech import Speech
from spkid_torch.errors import AudioError
from spkid_torch.evaluation.scored import Scored
from spkid_torch.storage import Stored


class Candidate(NamedTuple):
    speaker: str
    score: float


@dataclass(frozen=True)
class Match:
    """`speaker` is None for a stranger, and for a clip with an `error`."""

    path: str
    speaker: str | None = None
    score: float | None = None
    candidates: list[Candidate] = field(default_factory=list)
    error: str | None = None
    threshold: float | None = None
    """What `score` had to pass, for a clip of this length and band."""
    probability: float | None = None
    """That the clip is the best candidate's, if half of all clips are strangers'."""
    several_voices: bool = False
    channel: int | None = None


@dataclass(frozen=True)
class Verdict:
    """True if the clip is accepted as the speaker's."""

    accepted: bool
    score: float
    threshold: float
    probability: float | None = None

    def __bool__(self) -> bool:
        return self.accepted


def matches(
    stored: Stored,
    extractor: Extractor,
    sources: Sequence[Source],
    top: int,
    false_accept: float | None,
    prune: bool,
) -> Iterator[Match]:
    closed, paths = stored.threshold(false_accept) is None, map(name_of, sources)
    for outcomes in extractor.batches(sources):
        clips = [each for each in outcomes if isinstance(each, Speech)]
        scored = scoring.score(
            stored, extractor, clips, top if prune and closed else None, examine=True
        )
        judged = _judge(stored, scored, false_accept, top)
        for outcome, path in zip(outcomes, paths, strict=False):
            failed = isinstance(outcome, AudioError)
            yield Match(path, error=str(outcome)) if failed else replace(next(judged), path=path)


def verdict(
    stored: Stored, extractor: Extractor, source: Source, speaker: int, false_accept: float | None
) -> Verdict:
    stored.threshold(false_accept, claimed=True)  # Refuses a closed set.
    scored, _ = scoring.score_all(stored, extractor, [source])
    thresholds = scoring.thresholds(stored, scored, false_accept, claimed=True)
    assert thresholds is not None
    score, threshold = (
        float(x[0, speaker]) for x in (stored.model.normalised(scored.scores), thresholds)
    )
    probabilities = scoring.probabilities(stored, scored, claimed=True)
    return Verdict(
        score > threshold,
        score,
        threshold,
        None if probabilities is None else float(probabilities[0, speaker]),
    )


def _judge(stored: Stored, scored: Scored, false_accept: float | None, top: int) -> Iterator[Match]:
    names, (values, places) = stored.names, scored.scores.topk(min(top, scored.scores.shape[1]))

    def of_the_best(table: Tensor | None) -> list[Any]:
        return (
            [None] * len(places) if table is None else table.gather(1, places[:, :1])[:, 0].tolist()
        )

    thresholds = scoring.thresholds(stored, scored, false_accept, claimed=False)
    leads = None if thresholds is None else stored.model.normalised(scored.scores)
    probabilities = (
        None if thresholds is None else scoring.probabilities(stored, scored, claimed=False)
    )
    for row, numbers, lead, threshold, probability, mixed in zip(
        values.tolist(),
        places.tolist(),
        *map(of_the_best, (leads, thresholds, probabilities)),
        scored.mixed.tolist(),
        strict=True,
    ):
        ranked = [Candidate(names[n], score) for n, score in zip(numbers, row, strict=True)]
        speaker = ranked[0].speaker if threshold is None or lead > threshold else None
        threshold = (
            None if threshold is None else threshold + (row[0] - lead)
        )  # On the scale of the raw score.
        yield Match("", speaker, row[0], ranked, None, threshold, probability, mixed)
