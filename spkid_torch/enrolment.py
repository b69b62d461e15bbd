"""Adding speakers to a stored model, and taking them out, without retraining the others."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from spkid_torch import doubts
from spkid_torch.audio.decoding import Source, name_of
from spkid_torch.audio.extraction import Extractor
from spkid_torch.errors import AudioError, abridged, require
from spkid_torch.frames import Frames
from spkid_torch.models.base import Batch, SpeakerModel
from spkid_torch.models.recipe import Recipe
from spkid_torch.report.runs import UNKNOWN
from spkid_torch.storage import Speaker, Stored

_ENOUGH_SECONDS = 8
_ENOUGH_SPEAKERS = 3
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
    intake = _Intake(stored, extractor)
    names = list(dict.fromkeys([*stored.names, *(name for name, _ in clips)]))
    model, likeness = stored.model.enroll(intake.batches(clips), names, Recipe(stored.recipe))
    outcome, speakers = intake.outcome, intake.speakers
    after = _changed(stored, model, speakers, outcome.warnings)
    outcome.warnings += doubts.of_enrolment(likeness, stored, after, intake.taken)
    little = [s for s in speakers if s.name in outcome.added and s.seconds < _ENOUGH_SECONDS]
    if little:
        outcome.warnings.append(
            f"little speech for {abridged([f'{s.name} ({s.seconds:.1f} s)' for s in little])};"
            f" enrol at least {_ENOUGH_SECONDS} s, and best 20 s or more from several days"
        )
    if len(speakers) < _ENOUGH_SPEAKERS and outcome.added and not stored.calibrated:
        outcome.warnings.append(
            "with so few enrolled, a stranger on the same microphone can pass for one of them;"
            " enrol more people from it, or calibrate on strangers recorded with it"
        )
    return after, outcome


def remove(stored: Stored, name: str) -> tuple[Stored, list[str]]:
    """The model without this speaker or their name, and what the user should know."""
    model, notes = stored.model.without_in_cohort(name), []
    if name in stored.names:
        model = model.remove(stored.names.index(name))
    if name in stored.contributors:
        notes.append(
            f"{name}'s own statistics are gone, but the shared background or the other speakers'"
            " models were trained on their speech; train again without it to be rid of that too"
        )
    speakers = [each for each in stored.speakers if each.name != name]
    contributors = [each for each in stored.contributors if each != name]
    after = replace(_changed(stored, model, speakers, notes), contributors=contributors)
    if speakers and stored.threshold() is not None and after.threshold() is None:
        notes.append("the model now has no threshold, and picks among a closed set; calibrate it")
    return after, notes


def _changed(
    stored: Stored, model: SpeakerModel, speakers: list[Speaker], notes: list[str]
) -> Stored:
    calibrator = stored.calibrator
    if stored.calibrated and not model.independent and speakers != stored.speakers:
        calibrator = calibrator.built_in()
        notes.append("the calibration held for the earlier speakers only; calibrate again")
    return replace(stored, model=model, speakers=speakers, calibrator=calibrator)


def _batch(clips: list[tuple[Tensor, int]]) -> Batch:
    utterances, labels = zip(*clips, strict=True)
    return Batch(Frames.pack(utterances), torch.tensor(labels, device=utterances[0].device))


class _Intake:
    """Reads the clips, and keeps the list of speakers up to date."""

    def __init__(self, stored: Stored, extractor: Extractor) -> None:
        self.extractor, self.outcome = extractor, Enrolment()
        self.speakers, self.taken = list(stored.speakers), list[str]()
        self.numbers = {name: number for number, name in enumerate(stored.names)}
        self.folded = {name.casefold(): name for name in stored.names}
        self.owners = {digest: each.name for each in self.speakers for digest in each.clips}

    def batches(self, clips: Sequence[tuple[str, Source]]) -> Iterator[Batch]:
        """The new clips, in bounded memory. A speaker's stay together where they fit."""
        places = {name: place for place, name in enumerate(dict.fromkeys(n for n, _ in clips))}
        clips = sorted(clips, key=lambda clip: places[clip[0]])
        problems: list[str] = []
        pending: list[tuple[Tensor, int]] = []
        size = 0
        outcomes = self.extractor.each([source for _, source in clips])
        for (name, source), outcome in zip(clips, outcomes, strict=True):
            if isinstance(outcome, AudioError):
                problems.append(str(outcome))
                continue
            digest, frames = outcome
            another = bool(pending) and pending[-1][1] != self.numbers.get(name)
            if size >= _FRAMES_AT_ONCE or len(pending) >= _CLIPS_AT_ONCE // (4 if another else 1):
                yield _batch(pending)
                pending, size = [], 0
            if digest not in self.owners:
                pending.append((frames, self._add(name, digest, frames)))
                self.taken.append(name_of(source))
                size += len(frames)
            elif self.owners[digest] == name:
                self.outcome.repeated.append(name_of(source))
            else:
                owner = self.owners[digest]
                problems.append(f"{name_of(source)}: is enrolled as {owner}, so cannot be {name}")
        if problems:
            raise AudioError(*problems)
        if pending:
            yield _batch(pending)

    def _add(self, name: str, digest: str, frames: Tensor) -> int:
        number = self.numbers.setdefault(name, len(self.speakers))
        if number == len(self.speakers):
            require(
                name.casefold() != UNKNOWN,
                f"{name}: is what strangers are called; rename them, or calibrate on them",
            )
            if (alike := self.folded.setdefault(name.casefold(), name)) != name:
                self.outcome.warnings.append(
                    f"{name} and {alike} differ only in case, but are two speakers"
                )
            self.speakers.append(Speaker(name, 0, []))
        earlier, hop = self.speakers[number], self.extractor.front_end.hop_seconds
        seconds = round(earlier.seconds + len(frames) * hop, 2)
        self.speakers[number] = Speaker(name, seconds, [*earlier.clips, digest])
        self.owners[digest] = name
        self.outcome.added[name] += 1
        return number
