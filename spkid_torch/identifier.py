"""The public API: a stored model that listens to audio."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from spkid_torch import background, enrolment, listening, storage, timeline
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
from spkid_torch.evaluation.trials import Heard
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
    threshold: float | None = None
    """What the best candidate had to pass, for a clip of this length and band."""
    probability: float | None = None
    """That the clip is the best candidate's, if half of all clips are strangers'."""


@dataclass(frozen=True)
class Verdict:
    """True if the clip is accepted as the speaker's."""

    accepted: bool
    score: float
    threshold: float
    probability: float | None = None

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
        for band in stored.bands:
            band.front_end.to(device), band.model.to(device)
        self.stored = replace(stored, from_run=False)
        self._extractor = listening.extractor_for(stored, channel)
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
        cls,
        base: Location | None = None,
        device: Device = None,
        channel: int | None = None,
        *,
        model: str | None = None,
        encoder: Location | None = None,
    ) -> Self:
        """Nobody enrolled. The `model` is `campplus` or, without its weights, `supervector`.

        In its place give a `base`, a model file whose background is taken, or an ONNX `encoder`.
        """
        return cls(background.new(model, base, encoder), device, channel)

    def save(self, path: Location) -> None:
        with self._writing:
            storage.save(self.stored, path)
            erasure.erase(as_path(path).resolve(), self._removed - {*self.speakers})

    @classmethod
    @contextmanager
    def editing(
        cls,
        path: Location,
        new: Callable[[], storage.Stored] | None = None,
        device: Device = None,
        channel: int | None = None,
    ) -> Iterator[Self]:
        """Load, change and save a file while other editors wait. `new` makes a missing one."""
        if new is None and not as_path(path).exists():
            raise ModelFileError(f"{path}: no such file; check the path")
        with locked(as_path(path)):
            stored = new() if new and not as_path(path).exists() else storage.load(path)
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
        """The typical bar for `identify` or, if `claimed`, `verify`. None means a closed set."""
        return self.stored.threshold(false_accept, claimed)

    def score(
        self, audio: Sources, sample_rate: int | None = None, *, normalised: bool = False
    ) -> Tensor:
        """`(clips, speakers)`, higher is better. An `AudioError` names every unusable clip.

        Thresholds and `evaluate` work on the `normalised` scores.
        """
        stored = self.stored
        scores = self._heard(stored, as_sources(audio, sample_rate))[0].scores.to(self.device)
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
        closed = stored.threshold(false_accept) is None
        matches: list[Match] = []
        for outcomes in self._extractor.batches(sources):
            clips = [each for each in outcomes if isinstance(each, Speech)]
            heard = listening.hear(
                stored, self._extractor, clips, top if prune and closed else None
            )
            judged = _judge(stored, heard, false_accept, top)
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
        stored.threshold(false_accept, claimed=True)  # Refuses a closed set.
        heard, _ = self._heard(stored, [_one(audio, sample_rate)])
        bars = listening.thresholds(stored, heard, false_accept, claimed=True)
        assert bars is not None
        chances = listening.probabilities(stored, heard, claimed=True)
        score, bar = (
            float(stored.model.normalised(heard.scores)[0, speaker]),
            float(bars[0, speaker]),
        )
        return Verdict(
            score > bar, score, bar, None if chances is None else float(chances[0, speaker])
        )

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
            rate = self.stored.false_accept if false_accept is None else false_accept
            check_rate(rate)
            bands = [b._replace(calibrator=b.calibrator.built_in()) for b in self.stored.bands]
            stored, warnings = (
                replace(self.stored.with_bands(bands), false_accept=rate),
                list[str](),
            )
            if strangers is not None:
                stored, warnings = self._calibrated(stored, as_sources(strangers, sample_rate))
                stored.threshold()  # Refuses too few clips.
            self.stored = stored
        return warnings

    def _calibrated(
        self, stored: storage.Stored, sources: Sequence[Source]
    ) -> tuple[storage.Stored, list[str]]:
        """Each band is fitted on the clips that it would judge, or on simulated calls."""
        found, bands = self._unheard(stored, sources), stored.bands
        scores, seconds = stored.model.normalised(found.heard.scores), found.heard.seconds
        warnings = found.warnings + [
            f"{found.names[row]}: sounds like {stored.names[int(scores[row].argmax())]};"
            " if it is, take it out and calibrate again"
            for row in enrolled_among(bands[0], scores)
        ]
        wide = ~found.heard.telephone.all(1)
        if not stored.telephone or (int(wide.sum()) + 1) * stored.false_accept >= 1:
            fitted = Empirical.fit(stored.calibrator, scores[wide], seconds[wide], found.digests)
            bands[0] = bands[0]._replace(calibrator=fitted)
        if line := stored.telephone:
            alone, extractor = (
                stored.with_bands([line]),
                listening.on_the_line(self._extractor, line),
            )
            heard = self._unheard(alone, sources, extractor=extractor).heard
            fitted = Empirical.fit(line.calibrator, heard.scores, heard.seconds, found.digests)
            fitted.typical(line.model.roster(), stored.false_accept, len(stored.speakers))
            bands[1] = line._replace(calibrator=fitted)
        return stored.with_bands(bands), warnings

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
        bars = [
            listening.thresholds(stored, each.heard, rate, claimed=False)
            if each and threshold is not None
            else None
            for each in (own, others)
        ]
        evaluation = trials.evaluate(stored.model, stored.names, own, others, threshold, rate, bars)
        if others and {*stored.bands[-1].calibrator.clips} & {*others.digests}:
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

    def _heard(
        self, stored: storage.Stored, sources: Sequence[Source], extractor: Extractor | None = None
    ) -> tuple[Heard, list[str]]:
        """The scores, and the clips' digests."""
        require(bool(stored.speakers), "nobody is enrolled; enrol a speaker first")
        extractor = extractor or self._extractor
        parts, digests, problems = [listening.hear(stored, extractor, [])], [], []
        for outcomes in extractor.batches(sources):
            clips = [each for each in outcomes if isinstance(each, Speech)]
            problems += [str(each) for each in outcomes if isinstance(each, AudioError)]
            digests += [clip.digest for clip in clips]
            if not problems:
                parts.append(listening.hear(stored, extractor, clips))
        if problems:
            raise AudioError(*problems)
        return Heard(*map(torch.cat, zip(*parts, strict=True))), digests

    def _unheard(
        self,
        stored: storage.Stored,
        sources: Sequence[Source],
        speakers: Sequence[str] = (),
        extractor: Extractor | None = None,
    ) -> trials.Scored:
        """The scores of clips that must not be among those enrolled."""
        require(bool(sources), "no recordings were given")
        scores, digests = self._heard(stored, sources, extractor)
        enrolled = {digest for speaker in stored.speakers for digest in speaker.clips}
        if heard := [name_of(s) for s, d in zip(sources, digests, strict=True) if d in enrolled]:
            raise CorpusError(
                f"{abridged(heard)}: the model was trained on this audio; give other clips"
            )
        return trials.Scored.once_each(scores, list(map(name_of, sources)), digests, speakers)


def _among(names: list[str], name: str) -> str:
    if (found := as_name(str(name))) not in names:
        raise SettingError(f"{name} is not enrolled; the model has {abridged(names) or 'nobody'}")
    return found


def _judge(
    stored: storage.Stored, heard: Heard, false_accept: float | None, top: int
) -> Iterator[Match]:
    names, (values, places) = stored.names, heard.scores.topk(min(top, heard.scores.shape[1]))

    def of_the_best(table: Tensor | None) -> list[Any]:
        return (
            [None] * len(places) if table is None else table.gather(1, places[:, :1])[:, 0].tolist()
        )

    bars = listening.thresholds(stored, heard, false_accept, claimed=False)
    leads = None if bars is None else stored.model.normalised(heard.scores)
    chances = None if bars is None else listening.probabilities(stored, heard, claimed=False)
    for row, numbers, lead, bar, chance in zip(
        values.tolist(), places.tolist(), *map(of_the_best, (leads, bars, chances)), strict=True
    ):
        ranked = [Candidate(names[n], score) for n, score in zip(numbers, row, strict=True)]
        speaker = ranked[0].speaker if bar is None or lead > bar else None
        yield Match("", speaker, row[0], ranked, None, bar, chance)


def _one(audio: Sources, sample_rate: int | None) -> Source:
    sources = as_sources(audio, sample_rate)
    require(len(sources) == 1, f"give one recording, not {len(sources)}")
    return sources[0]
