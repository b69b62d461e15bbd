"""Adding speakers to a stored model, and taking them out, without retraining the others."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import NamedTuple

import torch
from torch import Tensor

from spkid_torch.algorithms.labelled import Labelled
from spkid_torch.algorithms.recipe import stages_of
from spkid_torch.algorithms.stage import Training, run
from spkid_torch.data.audio import Source, name_of
from spkid_torch.data.extraction import Extractor
from spkid_torch.devices import no_autocast
from spkid_torch.errors import AudioError, SpkidError, require, some
from spkid_torch.evaluation import likeness
from spkid_torch.evaluation.runs import UNKNOWN
from spkid_torch.frames import Frames
from spkid_torch.models import FrameModel, SpeakerModel
from spkid_torch.models.supervectors import BLOCK, Supervectors
from spkid_torch.storage import Speaker, Stored

_ENOUGH_SECONDS = 8
_ENOUGH_SPEAKERS = 3
_FRAMES_AT_ONCE = 1 << 19
_CALIBRATION_LOST = "the calibration held for the earlier speakers only; calibrate again"


@dataclass
class Enrolment:
    """What an enrolment did."""

    added: Counter[str] = field(default_factory=Counter)
    """The number of new clips of each speaker."""
    repeated: list[str] = field(default_factory=list)
    """The clips that were enrolled already, and so count once."""
    warnings: list[str] = field(default_factory=list)


@no_autocast()
def enrol(
    stored: Stored, clips: Sequence[tuple[str, Source]], extractor: Extractor
) -> tuple[Stored, Enrolment]:
    """Enrol each source under its name. If any is unusable, the error lists all that are."""
    model, intake = stored.model, _Intake(stored, extractor)
    if isinstance(model, Supervectors):
        model = _with_adapted(stored, model, intake, clips)
    else:
        _refuse_if_discriminative(stored)
        model = _with_trained(stored, list(intake.batches(clips)), intake.speakers)
    outcome, speakers = intake.outcome, intake.speakers
    little = [s for s in speakers if s.name in outcome.added and s.seconds < _ENOUGH_SECONDS]
    if little:
        outcome.warnings.append(
            f"little speech for {some([f'{s.name} ({s.seconds:.1f} s)' for s in little])};"
            f" enrol at least {_ENOUGH_SECONDS} s, and best 20 s or more from several days"
        )
    if len(speakers) < _ENOUGH_SPEAKERS and outcome.added and not stored.calibration:
        outcome.warnings.append(
            "with so few enrolled, a stranger on the same microphone can pass for one of them;"
            " enrol more people from it, or calibrate on strangers recorded with it"
        )
    return _changed(stored, model, speakers, outcome.warnings), outcome


def remove(stored: Stored, name: str) -> tuple[Stored, list[str]]:
    """The model without this speaker or their name, and what the user should know."""
    model = stored.model
    if name in stored.names:
        if isinstance(model, FrameModel) and model.speakers == 1:
            raise SpkidError(f"{name} is the model's only speaker; delete the file instead")
        model = model.without(stored.names.index(name))
    elif isinstance(model, Supervectors):
        model = model.with_cohort(model.owners.new_tensor([n != name for n in stored.cohort]) > 0)
    notes = []
    if name in stored.background:
        notes.append(
            f"{name}'s own statistics are gone, but the shared background or the other speakers'"
            " models were trained on their speech; train again without it to be rid of that too"
        )
    speakers = [each for each in stored.speakers if each.name != name]
    after = replace(
        _changed(stored, model, speakers, notes),
        cohort=[each for each in stored.cohort if each != name],
        background=[each for each in stored.background if each != name],
    )
    if speakers and stored.threshold() is not None and after.threshold() is None:
        notes.append("the model now has no threshold, and picks among a closed set; calibrate it")
    return after, notes


def _changed(
    stored: Stored, model: SpeakerModel, speakers: list[Speaker], notes: list[str]
) -> Stored:
    """A frame model's evidence is a lead over the others, so its calibration depends on them."""
    stale = stored.calibration and isinstance(model, FrameModel) and model is not stored.model
    if stale:
        notes.append(_CALIBRATION_LOST)
    calibration = None if stale else stored.calibration
    return replace(stored, model=model, speakers=speakers, calibration=calibration)


class _Batch(NamedTuple):
    utterances: Sequence[Tensor]
    labels: Tensor
    names: Sequence[str]

    @classmethod
    def of(cls, clips: list[tuple[Tensor, int, str]]) -> "_Batch":
        utterances, labels, names = zip(*clips, strict=True)
        return cls(utterances, torch.tensor(labels, device=utterances[0].device), names)


class _Intake:
    """Reads the clips, and keeps the list of speakers up to date."""

    def __init__(self, stored: Stored, extractor: Extractor) -> None:
        self.extractor, self.outcome = extractor, Enrolment()
        self.speakers = list(stored.speakers)
        self.numbers = {name: number for number, name in enumerate(stored.names)}
        self.folded = {name.casefold(): name for name in stored.names}
        self.owners = {digest: each.name for each in self.speakers for digest in each.clips}

    def batches(self, clips: Sequence[tuple[str, Source]]) -> Iterator[_Batch]:
        """The new clips, in bounded memory. A speaker's stay together where they fit."""
        places = {name: place for place, name in enumerate(dict.fromkeys(n for n, _ in clips))}
        clips = sorted(clips, key=lambda clip: places[clip[0]])
        problems: list[str] = []
        pending: list[tuple[Tensor, int, str]] = []
        size = 0
        outcomes = self.extractor.each([source for _, source in clips])
        for (name, source), outcome in zip(clips, outcomes, strict=True):
            if isinstance(outcome, AudioError):
                problems.append(str(outcome))
                continue
            digest, frames = outcome
            another = bool(pending) and pending[-1][1] != self.numbers.get(name)
            if size >= _FRAMES_AT_ONCE or len(pending) >= (BLOCK // 2 if another else 2 * BLOCK):
                yield _Batch.of(pending)
                pending, size = [], 0
            if digest not in self.owners:
                pending.append((frames, self._add(name, digest, frames), name_of(source)))
                size += len(frames)
            elif self.owners[digest] == name:
                self.outcome.repeated.append(name_of(source))
            else:
                owner = self.owners[digest]
                problems.append(f"{name_of(source)}: is enrolled as {owner}, so cannot be {name}")
        if problems:
            raise AudioError(*problems)
        if pending:
            yield _Batch.of(pending)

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
        earlier, hop = self.speakers[number], self.extractor.mfcc.settings.hop_seconds
        seconds = round(earlier.seconds + len(frames) * hop, 2)
        self.speakers[number] = Speaker(name, seconds, [*earlier.clips, digest])
        self.owners[digest] = name
        self.outcome.added[name] += 1
        return number


def _with_adapted(
    stored: Stored, before: Supervectors, intake: _Intake, clips: Sequence[tuple[str, Source]]
) -> SpeakerModel:
    """Add the clips' statistics, and warn of any that seem to be somebody else's."""
    doubts: list[likeness.Doubt] = []
    wrong: dict[int, str] = {}

    def judged(batch: _Batch) -> tuple[tuple[Tensor, Tensor], Tensor]:
        statistics = before.streams.statistics(Frames.pack(batch.utterances))
        doubts.extend(likeness.doubts(before, statistics, batch.labels, batch.names))
        known = batch.labels[batch.labels < before.speakers].unique()
        if len(known):
            masks = batch.labels == known.unsqueeze(1)
            pooled = (torch.stack([each[mask].sum(0) for mask in masks]) for each in statistics)
            scores = before.compare(before.embed(*pooled))
            wrong.update(likeness.misnamed(before, scores, known.tolist(), stored.names))
            for speaker, row, mask in zip(known.tolist(), scores, masks.tolist(), strict=True):
                own = list(compress(batch.names, mask))
                doubts.append(likeness.Doubt(speaker, own, float(row[speaker])))
        return statistics, batch.labels

    new = len({name for name, _ in clips} - set(stored.names))
    model = before.added(map(judged, intake.batches(clips)), new)
    after = replace(stored, model=model, speakers=intake.speakers).reconciled()
    assert isinstance(after.model, Supervectors)
    # Another's audio under a known name makes the two alike, which would raise the threshold.
    judge = before if before.speakers > new else after.model
    intake.outcome.warnings += (likeness.mixed(judge, doubts, after.names) | wrong).values()
    intake.outcome.warnings += likeness.lookalikes(before, after.model, after.names)
    return after.model


def _refuse_if_discriminative(stored: Stored) -> None:
    for stage in stages_of(stored.recipe):
        if stage.discriminative:
            raise SpkidError(
                f"{stage.name.upper()} trained this model's speakers against each other, so one"
                " added later would be judged unfairly; run spkid-train again with everyone,"
                " or enrol into a new file"
            )


def _with_trained(stored: Stored, batches: list[_Batch], speakers: list[Speaker]) -> SpeakerModel:
    """Run the model's own recipe on the new speakers alone."""
    model, stages = stored.model, stages_of(stored.recipe)
    if not batches or not isinstance(model, FrameModel):
        return model
    labels, order = torch.cat([batch.labels for batch in batches]).sort(stable=True)
    if labels[0] < model.speakers:
        raise SpkidError(
            f"{speakers[int(labels[0])].name} is enrolled, and {model.kind} cannot take more"
            " speech; remove the speaker and enrol all their recordings at once"
        )
    frames = Frames.pack([each for batch in batches for each in batch.utterances])
    speech = Labelled(frames.select(order), labels - model.speakers)
    fewest, speaker = speech.by_speaker.lengths.min(0)
    require(
        int(fewest) >= max(stage.least_frames() for stage in stages),
        f"{speakers[model.speakers + int(speaker)].name}: too little speech; give more",
    )
    trained = run(stages, Training(speech))
    assert isinstance(trained, FrameModel)
    return model.joined(trained)
