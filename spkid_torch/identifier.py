"""The public API: a stored model that listens to audio."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from spkid_torch import (
    assessment,
    background,
    decisions,
    diarization,
    editing,
    enrolment,
    scoring,
    storage,
)
from spkid_torch.audio.clips import Location, as_path
from spkid_torch.audio.decoding import Source, channels_of
from spkid_torch.calibration import check_rate
from spkid_torch.corpora.listing import as_name, as_speaker
from spkid_torch.corpora.sources import Sources, Voices, as_sources, named_sources
from spkid_torch.decisions import Match, Verdict
from spkid_torch.devices import chosen_device
from spkid_torch.diarization import Turn
from spkid_torch.errors import ModelFileError, SettingError, abridged, require
from spkid_torch.evaluation.trials import Evaluation
from spkid_torch.export import export
from spkid_torch.features import FrontEnd
from spkid_torch.files import locked
from spkid_torch.models.base import SpeakerModel
from spkid_torch.report import erasure
from spkid_torch.streaming import Stream
from spkid_torch.verification import Verification, verified

Device = torch.device | str | None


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
        self._extractor = scoring.extractor_for(stored, channel)
        self._writing = threading.Lock()
        self._former: dict[str, str | None] = {}  # Names that are gone, and what each is now.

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
            gone = {old: new for old, new in self._former.items() if old not in self.stored.names}
            erasure.erase(as_path(path).resolve(), gone)

    def _now_called(self, old: str, new: str | None) -> None:
        self._former = {k: new if v == old else v for k, v in self._former.items()} | {old: new}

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
        return list(self.stored.names)

    def threshold(self, false_accept: float | None = None, claimed: bool = False) -> float | None:
        """The typical one for `identify` or, if `claimed`, `verify`. None means a closed set."""
        return self.stored.threshold(false_accept, claimed)

    def score(
        self, audio: Sources, sample_rate: int | None = None, *, normalised: bool = False
    ) -> Tensor:
        """`(clips, speakers)`, higher is better. An `AudioError` names every unusable clip.

        Thresholds and `evaluate` work on the `normalised` scores.
        """
        stored = self.stored
        scored, _ = scoring.score_all(stored, self._extractor, as_sources(audio, sample_rate))
        scores = scored.scores.to(self.device)
        return stored.model.normalised(scores) if normalised else scores

    def embed(self, audio: Sources, sample_rate: int | None = None) -> Tensor:
        """Unit vectors, `(clips, length)`. Nobody need be enrolled."""
        model, sources = self.model, as_sources(audio, sample_rate)
        require(model.independent, f"{model.kind} have no embeddings; use a model from enroll")
        require(bool(sources), "no recordings were given")
        return torch.cat(
            [model.embed(self._extractor.frames(c)) for c in self._extractor.usable(sources)]
        )

    def identify(
        self,
        audio: Sources,
        sample_rate: int | None = None,
        *,
        top: int = 5,
        false_accept: float | None = None,
        prune: bool = True,
        per_channel: bool = False,
    ) -> list[Match]:
        """A match for each clip, or each of its channels, in order, with its `top` candidates."""
        require(top >= 1, f"top={top}: must be 1 or more")
        stored, sources = self.stored, as_sources(audio, sample_rate)
        options = top, false_accept, prune
        if not per_channel:
            return list(decisions.matches(stored, self._extractor, sources, *options))
        return [
            replace(match, channel=n)
            for source in sources
            for n in range(channels_of(source))
            for match in decisions.matches(
                stored, replace(self._extractor, channel=n), [source], *options
            )
        ]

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
        return decisions.verdict(
            stored, self._extractor, _one(audio, sample_rate), speaker, false_accept
        )

    def timeline(
        self,
        audio: Sources,
        sample_rate: int | None = None,
        *,
        speakers: int | None = None,
        per_channel: bool = False,
        false_accept: float | None = None,
    ) -> list[Turn]:
        """Who speaks when in one recording, which holds so many `speakers` if that is known."""
        require(speakers is None or speakers >= 1, f"speakers={speakers}: must be 1 or more")
        stored, extractor, source = self.stored, self._extractor, _one(audio, sample_rate)
        if per_channel:
            return diarization.by_channel(stored, extractor, source, speakers, false_accept)
        return diarization.diarize(
            stored, extractor, extractor.whole(source), speakers, false_accept
        )

    def diarize(self, audio: Sources, sample_rate: int | None = None, **options: Any) -> list[Turn]:
        """The `timeline`, with the speakers `guest-1`, `guest-2` and so on in place of None."""
        return diarization.with_guests_named(
            self.timeline(audio, sample_rate, **options), self.speakers
        )

    def stream(self, sample_rate: int = 16000, *, false_accept: float | None = None) -> Stream:
        """For live audio: `feed` it chunks, and `close` it."""
        return Stream(self.stored, self._extractor, sample_rate, false_accept)

    def export(self, path: Location) -> None:
        """Write one ONNX graph from a waveform to the normalised scores."""
        export(self.stored, as_path(path))

    def enroll(
        self,
        voices: Voices,
        audio: Sources | None = None,
        sample_rate: int | None = None,
        *,
        replace: bool = False,
    ) -> enrolment.Enrolment:
        """Enrol a name and its `audio`, a mapping of those, a folder of speakers or a manifest.

        With `replace`, the earlier audio of these speakers is forgotten.
        """
        clips = named_sources(
            voices if audio is None else {str(voices): audio}, "train", sample_rate
        )
        with self._writing:
            stored, notes = self.stored, list[str]()
            for name in sorted({name for name, _ in clips} & {*stored.names}) if replace else ():
                stored, more = editing.remove(stored, name, returning=True)
                notes += more
            self.stored, outcome = enrolment.enrol(stored, clips, self._extractor)
        outcome.warnings[:0] = notes
        return outcome

    def enroll_turns(
        self, name: str, audio: Sources, turns: Sequence[Turn], sample_rate: int | None = None
    ) -> enrolment.Enrolment:
        """Enrol these turns of a recording, such as one guest's."""
        require(bool(turns), "no turns were given")
        channel = self._extractor.channel if turns[0].channel is None else turns[0].channel
        speech = replace(self._extractor, channel=channel).whole(_one(audio, sample_rate))
        starts, ends = np.sort(np.round([(100 * t.start, 100 * t.end) for t in turns]), 0).T
        begun, ended = (edges.searchsorted(speech.blocks, "right") for edges in (starts, ends))
        require(bool((begun > ended).any()), "the turns hold none of this recording's sound")
        own = speech.only(begun > ended)
        copies = np.tile(own.samples[:, None], 1 + (self._extractor.channel or 0))
        return self.enroll(name, [copies], self.mfcc.sample_rate)

    def remove(self, name: str) -> list[str]:
        """Forget anyone whom `info` names. Gives notes on what could not be forgotten."""
        with self._writing:
            name = _among([*self.stored.names, *self.stored.others], name)
            self.stored, notes = editing.remove(self.stored, name)
            self._now_called(name, None)
        return notes

    def remove_clip(self, clip: Sources, sample_rate: int | None = None) -> list[str]:
        """Forget one enrolled recording, given itself or by its id in `info`."""
        with self._writing:
            digests, speech = {d for each in self.stored.speakers for d in each.clips}, None
            if not (isinstance(digest := clip, str) and clip in digests):
                ((speech,),) = self._extractor.usable([_one(clip, sample_rate)])
                require((digest := speech.digest) in digests, "that recording is not enrolled")
            self.stored, notes = editing.remove_clip(self.stored, digest, speech, self._extractor)
        return notes

    def rename(self, old: str, new: str) -> None:
        with self._writing:
            old = _among(self.stored.names, old)
            new = as_speaker(str(new), "rename", "give it in UTF-8")
            self.stored = editing.rename(self.stored, old, new)
            self._now_called(old, new)

    def merge(self, first: "str | Location | Identifier", second: str | None = None) -> list[str]:
        """Make two speakers one, under the `first` name. Or add all of another model's speakers."""
        with self._writing:
            stored = self.stored
            if second is not None:
                names = _among(stored.names, str(first)), _among(stored.names, second)
                self.stored, notes = editing.merge_speakers(stored, *names)
                self._now_called(names[1], names[0])
            else:
                other = first.stored if isinstance(first, Identifier) else storage.load(first)
                self.stored, notes = editing.merge(stored, other, list(enumerate(other.names)))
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
            stored = replace(self.stored.with_bands(bands), false_accept=rate)
            warnings: list[str] = []
            if strangers is not None:
                sources = as_sources(strangers, sample_rate)
                stored, warnings = assessment.calibrated(stored, self._extractor, sources)
            self.stored = stored
        return warnings

    def evaluate(
        self,
        voices: Voices,
        strangers: Sources | None = None,
        *,
        false_accept: float | None = None,
        skip_bad: bool = False,
    ) -> Evaluation:
        """Measure the model on a manifest's test rows, a folder of speakers or a mapping."""
        clips, others = named_sources(voices, "test"), as_sources(strangers) if strangers else None
        return assessment.evaluated(
            self.stored, self._extractor, clips, others, false_accept, skip_bad
        )

    def trials(self, path: Location, root: Location = ".") -> Verification:
        """Score a VoxCeleb or Kaldi list of verification trials, whose audio is under `root`."""
        return verified(self.stored, self._extractor, path, root)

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
                {"name": s.name, "clips": len(s.clips), "seconds": s.seconds, "ids": list(s.clips)}
                for s in stored.speakers
            ],
            "others": stored.others,
        }


def _among(names: list[str], name: str) -> str:
    if (found := as_name(str(name))) not in names:
        raise SettingError(f"{name} is not enrolled; the model has {abridged(names) or 'nobody'}")
    return found


def _one(audio: Sources, sample_rate: int | None) -> Source:
    sources = as_sources(audio, sample_rate)
    require(len(sources) == 1, f"give one recording, not {len(sources)}")
    return sources[0]
