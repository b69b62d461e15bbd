"""Adding speakers to a stored model, without retraining the others."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import torch
from torch import Tensor

from spkid_torch import label_checks
from spkid_torch.audio.decoding import Source, name_of
from spkid_torch.audio.extraction import Extractor
from spkid_torch.errors import AudioError, abridged, require
from spkid_torch.frames import Frames
from spkid_torch.models.base import Batch
from spkid_torch.models.recipe import Recipe
from spkid_torch.report.runs import UNKNOWN
from spkid_torch.scoring import for_telephone
from spkid_torch.storage import Band, Speaker, Stored

_ENOUGH_SECONDS = 8
_FRAMES_AT_ONCE, _CLIPS_AT_ONCE = 1 << 19, 256


@dataclass
class Enrolment:
    """What an enrolment did."""

    added: Counter[str] = field(default_factory=Counter)
    """The number of new clips of each speaker."""
    repeated: list[str] = field(default_factory=list)
    """The clips that were enrolled already, and so count once."""
    warnings: list[str] = field(default_factory=list)


def enrol(
    stored: Stored, clips: Sequence[tuple[str, Source]], extractor: Extractor
) -> tuple[Stored, Enrolment]:
    """Enrol each source under its name. If any is unusable, the error lists all that are."""
    intake, recipe = _Intake(stored), Recipe(stored.recipe)
    places = {
        name: at for at, name in enumerate(dict.fromkeys([*stored.names, *(n for n, _ in clips)]))
    }
    clips, names, bands = sorted(clips, key=lambda clip: places[clip[0]]), list(places), []
    for band in stored.bands:
        telephone = band is stored.telephone
        if telephone:
            taken = intake.again(for_telephone(extractor, band))
        else:
            taken = intake.first(clips, extractor)
        model, likeness = band.model.enroll(_batches(taken), names, recipe)
        bands.append(band._replace(model=model))
        if not telephone or len(intake.wideband) < len(intake.taken):
            clip_names = [
                name_of(source) for _, source in (intake.taken if telephone else intake.wideband)
            ]
            intake.outcome.warnings += label_checks.of_enrolment(
                likeness, band, bands[-1], names, clip_names
            )
    outcome, speakers = intake.outcome, intake.speakers
    outcome.warnings[:] = dict.fromkeys(outcome.warnings)
    after = changed(stored, bands, speakers, outcome.warnings)
    little = [s for s in speakers if s.name in outcome.added and s.seconds < _ENOUGH_SECONDS]
    if little:
        outcome.warnings.append(
            f"little speech for {abridged([f'{s.name} ({s.seconds:.1f} s)' for s in little])};"
            f" enrol at least {_ENOUGH_SECONDS} s, and best 20 s or more from several days"
        )
    return after, outcome


def check_name(name: str) -> None:
    require(
        name.casefold() != UNKNOWN,
        f"{name}: is what strangers are called; rename them, or calibrate on them",
    )


def changed(stored: Stored, bands: list[Band], speakers: list[Speaker], notes: list[str]) -> Stored:
    if stored.calibrated and not stored.model.independent and speakers != stored.speakers:
        bands = [band._replace(calibrator=band.calibrator.built_in()) for band in bands]
        notes.append("the calibration held for the earlier speakers only; calibrate again")
    return replace(stored.with_bands(bands), speakers=speakers)


def _batches(clips: Iterable[tuple[int, Tensor, str]]) -> Iterator[Batch]:
    """Numbered speakers' clips, in bounded memory. A speaker's stay together where they fit."""
    labels: list[int] = []
    frames: list[Tensor] = []
    digests: list[str] = []
    for label, clip, digest in chain(clips, [(-1, torch.empty(0), "")]):
        most = _CLIPS_AT_ONCE // (1 if labels[-1:] == [label] else 4)
        if frames and (
            label < 0 or len(frames) >= most or sum(map(len, frames)) >= _FRAMES_AT_ONCE
        ):
            yield Batch(Frames.pack(frames), torch.tensor(labels, device=frames[0].device), digests)
            labels, frames, digests = [], [], []
        labels.append(label)
        frames.append(clip)
        digests.append(digest)


class _Intake:
    """Reads the clips, and keeps the list of speakers up to date."""

    def __init__(self, stored: Stored) -> None:
        self.outcome, self.speakers = Enrolment(), list(stored.speakers)
        self.hop, self.two_bands = stored.front_end.hop_seconds, bool(stored.telephone)
        self.numbers = {name: number for number, name in enumerate(stored.names)}
        self.folded = {name.casefold(): name for name in stored.names}
        self.owners = {digest: each.name for each in self.speakers for digest in each.clips}
        self.taken: list[tuple[int, Source]] = []
        self.wideband: list[tuple[int, Source]] = []

    def first(
        self, clips: Sequence[tuple[str, Source]], extractor: Extractor
    ) -> Iterator[tuple[int, Tensor, str]]:
        """Judge every clip, and give the new ones that suit the first band."""
        problems: list[str] = []
        outcomes = extractor.each([source for _, source in clips])
        for (name, source), outcome in zip(clips, outcomes, strict=True):
            if isinstance(outcome, AudioError):
                problems.append(str(outcome))
            elif (owner := self.owners.get(outcome[0].digest)) is None:
                speech, frames = outcome
                self.taken.append((self._add(name, speech.digest, frames), source))
                if not (problems or (speech.narrowband and self.two_bands)):
                    self.wideband.append(self.taken[-1])
                    yield self.taken[-1][0], frames, speech.digest
            elif owner == name:
                self.outcome.repeated.append(name_of(source))
            else:
                problems.append(f"{name_of(source)}: is enrolled as {owner}, so cannot be {name}")
        if problems:
            raise AudioError(*problems)

    def again(self, extractor: Extractor) -> Iterator[tuple[int, Tensor, str]]:
        """All the clips that were taken, read anew so that none need stay in memory."""
        outcomes = extractor.each([source for _, source in self.taken])
        for (number, _), outcome in zip(self.taken, outcomes, strict=True):
            if isinstance(outcome, AudioError):
                raise outcome
            yield number, outcome[1], outcome[0].digest

    def _add(self, name: str, digest: str, frames: Tensor) -> int:
        number = self.numbers.setdefault(name, len(self.speakers))
        if number == len(self.speakers):
            check_name(name)
            if (alike := self.folded.setdefault(name.casefold(), name)) != name:
                self.outcome.warnings.append(
                    f"{name} and {alike} differ only in case, but are two speakers"
                )
            self.speakers.append(Speaker(name, 0, []))
        earlier = self.speakers[number]
        seconds = round(earlier.seconds + len(frames) * self.hop, 2)
        self.speakers[number] = Speaker(name, seconds, [*earlier.clips, digest])
        self.owners[digest] = name
        self.outcome.added[name] += 1
        return number
