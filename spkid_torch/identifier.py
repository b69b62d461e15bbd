"""The public API: a stored model that listens to audio."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from spkid_torch import background, enrolment, storage, timeline
from spkid_torch.audio.clips import as_path
from spkid_torch.audio.decoding import Source, name_of
from spkid_torch.audio.extraction import Extractor
from spkid_torch.audio.speech import Speech
from spkid_torch.calibration import Empirical, check_rate
from spkid_torch.corpora.listing import as_name
from spkid_torch.corpora.sources import Sources, Voices, as_sources, named_sources
from spkid_torch.devices import chosen_device, no_autocast
from spkid_torch.doubts import enrolled_among
from spkid_torch.errors import (
    AudioError,
    CorpusError,
    ModelFileError,
    SettingError,
    abridged,
    require,
)
from spkid_torch.evaluation import trials
from spkid_torch.features import FrontEnd
from spkid_torch.files import locked
from spkid_torch.models.base import SpeakerModel
from spkid_torch.report import erasure

Location = str | os.PathLike[str]
Device = torch.device | str | None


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


@dataclass(frozen=True)
class Verdict:
    """True if the clip is accepted as the speaker's."""

    accepted: bool
    score: float
    threshold: float

    def __bool__(self) -> bool:
        return self.accepted


class Identifier:
    """Names, verifies and enrols speakers. `load` or `create` makes one.

    Audio is a path, a folder, a file's bytes, `(waveform, sample_rate)` or a list of those.
    `false_accept` is the share of strangers to accept, where it is not the model's own.

    Threads may share one. Each call works on the model as it was when the call began, and calls
    that change it take turns.
    """

    def __init__(
        self, stored: storage.Stored, device: Device = None, channel: int | None = None
    ) -> None:
        device = chosen_device(device)
        self.stored = replace(stored, model=stored.model.to(device), from_run=False)
        self._extractor = Extractor(
            stored.front_end.to(device), channel, whole_band=not stored.narrowband
        )
        self._writing = threading.Lock()
        self._removed: set[str] = set()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_writing": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _writing=threading.Lock())

    @classmethod
    def load(cls, path: Location, device: Device = None, channel: int | None = None) -> Self:
        """CUDA is used where it is present. Channels are mixed unless one is chosen, from 0."""
        return cls(storage.load(path), device, channel)

    @classmethod
    def create(
        cls, base: Location = background.SHIPPED, device: Device = None, channel: int | None = None
    ) -> Self:
        """Nobody enrolled, on the shipped background or on that of any supervector model."""
        return cls(background.load(base), device, channel)

    def save(self, path: Location) -> None:
        with self._writing:
            storage.save(self.stored, path)
            erasure.erase(as_path(path).resolve(), self._removed - {*self.speakers})

    @classmethod
    @contextmanager
    def editing(
        cls,
        path: Location,
        base: Location | None = None,
        device: Device = None,
        channel: int | None = None,
    ) -> Iterator[Self]:
        """Load, change and save a file while other editors wait. With a `base` it may be new."""
        if base is None and not as_path(path).exists():
            raise ModelFileError(f"{path}: no such file; check the path")
        with locked(as_path(path)):
            new = base is not None and not as_path(path).exists()
            stored = background.load(base) if new and base else storage.load(path)
            yield (identifier := cls(stored, device, channel))
            identifier.save(path)

    @property
    def device(self) -> torch.device:
        return self.mfcc.device

    @property
    def mfcc(self) -> FrontEnd:
        """The front end, which gives MFCCs unless it is a plug-in."""
        return self.stored.front_end

    @property
    def model(self) -> SpeakerModel:
        return self.stored.model

    @property
    def speakers(self) -> list[str]:
        return self.stored.names

    def threshold(self, false_accept: float | None = None, claimed: bool = False) -> float | None:
        """The bar for `identify` or, if `claimed`, for `verify`. None means a closed set."""
        return self.stored.threshold(false_accept, claimed)

    def score(
        self, audio: Sources, sample_rate: int | None = None, *, normalised: bool = False
    ) -> Tensor:
        """`(clips, speakers)`, higher is better. An `AudioError` names every unusable clip.

        Thresholds and `evaluate` work on the `normalised` scores.
        """
        stored = self.stored
        scores, _ = self._score(stored, as_sources(audio, sample_rate))
        return stored.model.normalised(scores) if normalised else scores

    @no_autocast()
    def identify(
        self,
        audio: Sources,
        sample_rate: int | None = None,
        *,
        top: int = 5,
        false_accept: float | None = None,
        prune: bool = True,
    ) -> list[Match]:
        """A match for each clip, in order, with its `top` candidates."""
        require(top >= 1, f"top={top}: must be 1 or more")
        stored, sources = self.stored, as_sources(audio, sample_rate)
        model, threshold = stored.model, stored.threshold(false_accept)
        matches: list[Match] = []
        for outcomes, frames in self._extractor.batches(sources):
            judged: Iterator[Match] = iter([])
            if frames and prune and threshold is None:
                judged = _judge(stored, model.shortlist(frames, top), None, top)
            elif frames:
                judged = _judge(stored, model(frames), threshold, top)
            for outcome in outcomes:
                path = name_of(sources[len(matches)])
                failed = isinstance(outcome, AudioError)
                matches.append(
                    Match(path, error=str(outcome)) if failed else replace(next(judged), path=path)
                )
        return matches

    def verify(
        self,
        name: str,
        audio: Sources,
        sample_rate: int | None = None,
        *,
        false_accept: float | None = None,
    ) -> Verdict:
        """Whether one clip is this speaker's."""
        stored = self.stored
        speaker = stored.names.index(_among(stored.names, name))
        threshold = stored.threshold(false_accept, claimed=True)
        assert threshold is not None
        scores, _ = self._score(stored, [_one(audio, sample_rate)])
        score = float(stored.model.normalised(scores)[0, speaker])
        return Verdict(score > threshold, score, threshold)

    def timeline(
        self, audio: Sources, sample_rate: int | None = None, *, false_accept: float | None = None
    ) -> list[timeline.Turn]:
        """Who speaks when in one recording."""
        stored = self.stored
        threshold = stored.threshold(false_accept)
        speech = self._extractor.read(_one(audio, sample_rate), timeline.LONGEST_PAUSE)
        if isinstance(speech, AudioError):
            raise speech
        require(speech.samples.ndim == 1, "a timeline needs audio, not frames")

        def scores(waveforms: Sequence[Tensor]) -> Tensor:
            return stored.model.normalised(stored.model(self._extractor.features(waveforms)))

        median = None if threshold is None else stored.threshold(0.5)
        return timeline.turns(speech, scores, threshold, median, stored.names)

    def enroll(
        self, voices: Voices, audio: Sources | None = None, sample_rate: int | None = None
    ) -> enrolment.Enrolment:
        """Enrol a name and its `audio`, a mapping of those, a folder of speakers or a manifest."""
        clips = named_sources(
            voices if audio is None else {str(voices): audio}, "train", sample_rate
        )
        with self._writing:
            self.stored, outcome = enrolment.enrol(self.stored, clips, self._extractor)
        return outcome

    def remove(self, name: str) -> list[str]:
        """Forget anyone whom `info` names. Gives notes on what could not be forgotten."""
        with self._writing:
            name = _among([*self.stored.names, *self.stored.others], name)
            self.stored, notes = enrolment.remove(self.stored, name)
            self._removed = self._removed | {name}
        return notes

    def calibrate(
        self,
        strangers: Sources | None,
        sample_rate: int | None = None,
        *,
        false_accept: float | None = None,
    ) -> list[str]:
        """Fit the threshold to clips of people who are not enrolled, or with None, undo that.

        Gives warnings of clips that seem to be an enrolled speaker's.
        """
        with self._writing:
            stored, calibrator, warnings = self.stored, self.stored.calibrator.built_in(), []
            rate = stored.false_accept if false_accept is None else false_accept
            check_rate(rate)
            if strangers is not None:
                heard = self._unheard(stored, as_sources(strangers, sample_rate))
                scores, warnings = stored.model.normalised(heard.scores), heard.warnings
                calibrator = Empirical.fit(calibrator, scores, heard.digests)
                replace(stored, calibrator=calibrator).threshold(rate)  # Refuses too few clips.
                warnings += [
                    f"{heard.names[row]}: sounds like {stored.names[int(scores[row].argmax())]};"
                    " if it is, take it out and calibrate again"
                    for row in enrolled_among(stored, scores)
                ]
            self.stored = replace(stored, calibrator=calibrator, false_accept=rate)
        return warnings

    def evaluate(
        self, voices: Voices, strangers: Sources | None = None, *, false_accept: float | None = None
    ) -> trials.Evaluation:
        """Measure the model on a manifest's test rows, a folder of speakers or a mapping."""
        stored, clips = self.stored, named_sources(voices, "test")
        if unknown := sorted({name for name, _ in clips} - {*stored.names}):
            raise CorpusError(
                f"not enrolled: {abridged(unknown)}; enrol them, or give them as strangers"
            )
        rate = stored.false_accept if false_accept is None else false_accept
        check_rate(rate)
        threshold = stored.threshold(rate) if stored.threshold() is not None else None
        own = self._unheard(stored, [source for _, source in clips], [name for name, _ in clips])
        others = self._unheard(stored, as_sources(strangers)) if strangers else None
        evaluation = trials.evaluate(stored.model, stored.names, own, others, threshold, rate)
        if others and {*stored.calibrator.clips} & {*others.digests}:
            evaluation.warnings.append(
                "the threshold was fitted to these strangers, which flatters it"
            )
        return evaluation

    def info(self) -> dict[str, Any]:
        """What the model file holds, as plain values."""
        stored = self.stored
        return {
            "format_version": storage.FORMAT_VERSION,
            "kind": stored.model.kind,
            "recipe": dict(stored.recipe),
            "features": stored.front_end.summary(),
            "synthetic": stored.synthetic,
            "threshold": stored.threshold() if stored.speakers else None,
            "false_accept": stored.false_accept,
            "calibrated": stored.calibrated,
            "speakers": [
                {"name": s.name, "clips": len(s.clips), "seconds": s.seconds}
                for s in stored.speakers
            ],
            "others": stored.others,
        }

    def _score(self, stored: storage.Stored, sources: Sequence[Source]) -> tuple[Tensor, list[str]]:
        """The scores, and the clips' digests."""
        require(bool(stored.speakers), "nobody is enrolled; enrol a speaker first")
        scores, digests, problems = [self.mfcc.anchor.new_empty(0, len(stored.speakers))], [], []
        for outcomes, frames in self._extractor.batches(sources):
            digests += [each.digest for each in outcomes if isinstance(each, Speech)]
            problems += [str(each) for each in outcomes if isinstance(each, AudioError)]
            if frames and not problems:
                scores.append(stored.model(frames))
        if problems:
            raise AudioError(*problems)
        return torch.cat(scores), digests

    def _unheard(
        self, stored: storage.Stored, sources: Sequence[Source], speakers: Sequence[str] = ()
    ) -> trials.Scored:
        """The scores of clips that must not be among those enrolled."""
        require(bool(sources), "no recordings were given")
        scores, digests = self._score(stored, sources)
        enrolled = {digest for speaker in stored.speakers for digest in speaker.clips}
        if heard := [name_of(s) for s, d in zip(sources, digests, strict=True) if d in enrolled]:
            raise CorpusError(
                f"{abridged(heard)}: the model was trained on this audio; give other clips"
            )
        return trials.Scored.once_each(scores.cpu(), list(map(name_of, sources)), digests, speakers)


def _among(names: list[str], name: str) -> str:
    if (found := as_name(str(name))) not in names:
        raise SettingError(f"{name} is not enrolled; the model has {abridged(names) or 'nobody'}")
    return found


def _judge(
    stored: storage.Stored, scores: Tensor, threshold: float | None, top: int
) -> Iterator[Match]:
    names, (values, places) = stored.names, scores.topk(min(top, scores.shape[1]))
    known = [True] * len(scores)
    if threshold is not None:
        known = (stored.model.normalised(scores).amax(1) > threshold).tolist()
    for row, numbers, named in zip(values.tolist(), places.tolist(), known, strict=True):
        ranked = [Candidate(names[n], score) for n, score in zip(numbers, row, strict=True)]
        yield Match("", ranked[0].speaker if named else None, row[0], ranked)


def _one(audio: Sources, sample_rate: int | None) -> Source:
    sources = as_sources(audio, sample_rate)
    require(len(sources) == 1, f"give one recording, not {len(sources)}")
    return sources[0]
