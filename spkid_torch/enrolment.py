"""Adding speakers to a stored model, and taking them out, without retraining the others."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from spkid_torch.algorithms.labelled import Labelled
from spkid_torch.algorithms.recipe import stages_of
from spkid_torch.algorithms.stage import Training, run
from spkid_torch.data.audio import Source, name_of
from spkid_torch.data.extraction import Extractor
from spkid_torch.errors import AudioError, SpkidError, require, some
from spkid_torch.evaluation.likeness import lookalikes, misnamed
from spkid_torch.evaluation.runs import UNKNOWN
from spkid_torch.frames import Frames
from spkid_torch.models import FrameModel, SpeakerModel
from spkid_torch.models.supervectors import Supervectors
from spkid_torch.storage import Speaker, Stored

_ENOUGH_SECONDS = 8
_ENOUGH_SPEAKERS = 3
_PROBE_FRAMES = 600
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


def enrol(
    stored: Stored, clips: Sequence[tuple[str, Source]], extractor: Extractor
) -> tuple[Stored, Enrolment]:
    """Enrol each source under its name. If any is unusable, the error lists all that are."""
    model, intake = stored.model, _Intake(stored, extractor)
    if isinstance(model, Supervectors):
        for utterances, labels in intake.batches(clips):
            model = model.enrolled(Frames.pack(utterances), labels)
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
    before, stored = stored.model, _changed(stored, model, speakers, outcome.warnings).reconciled()
    known = {n: frames for n, frames in intake.probes.items() if n < before.speakers}
    new = {n: frames for n, frames in intake.probes.items() if n not in known}
    outcome.warnings += misnamed(before, known, stored.names)
    outcome.warnings += lookalikes(before, stored.model, new, stored.names)
    return stored, outcome


def remove(stored: Stored, speaker: int) -> tuple[Stored, list[str]]:
    """The model without this speaker, and what the user should know."""
    name, model = stored.speakers[speaker].name, stored.model
    if isinstance(model, FrameModel) and model.speakers == 1:
        raise SpkidError(f"{name} is the model's only speaker; delete the file instead")
    notes = []
    if name in stored.background:
        notes.append(
            f"{name}'s own statistics are gone, but the shared background or the other speakers'"
            " models were trained on their speech; train again without it to be rid of that too"
        )
    speakers = [each for each in stored.speakers if each.name != name]
    stored = _changed(stored, model.without(speaker), speakers, notes)
    return replace(stored, cohort=[each for each in stored.cohort if each != name]), notes


def _changed(
    stored: Stored, model: SpeakerModel, speakers: list[Speaker], notes: list[str]
) -> Stored:
    """A frame model's evidence is a lead over the others, so its calibration depends on them."""
    stale = stored.calibration and isinstance(model, FrameModel) and model is not stored.model
    if stale:
        notes.append(_CALIBRATION_LOST)
    calibration = None if stale else stored.calibration
    return replace(stored, model=model, speakers=speakers, calibration=calibration)


class _Intake:
    """Reads the clips, and keeps the list of speakers up to date."""

    def __init__(self, stored: Stored, extractor: Extractor) -> None:
        self.extractor, self.outcome = extractor, Enrolment()
        self.speakers = list(stored.speakers)
        self.numbers = {name: number for number, name in enumerate(stored.names)}
        self.folded = {name.casefold(): name for name in stored.names}
        self.owners = {digest: each.name for each in self.speakers for digest in each.clips}
        self.probes: dict[int, Tensor] = {}
        """Some of each speaker's new frames."""

    def batches(self, clips: Sequence[tuple[str, Source]]) -> Iterator[tuple[list[Tensor], Tensor]]:
        """The new utterances and their speakers' numbers, in bounded memory."""
        problems: list[str] = []
        pending: list[tuple[Tensor, int]] = []
        size = 0
        outcomes = self.extractor.each([source for _, source in clips])
        for (name, source), outcome in zip(clips, outcomes, strict=True):
            if isinstance(outcome, AudioError):
                problems.append(str(outcome))
                continue
            digest, frames = outcome
            if digest not in self.owners:
                pending.append((frames, self._add(name, digest, frames)))
                size += len(frames)
            elif self.owners[digest] == name:
                self.outcome.repeated.append(name_of(source))
            else:
                owner = self.owners[digest]
                problems.append(f"{name_of(source)}: is enrolled as {owner}, so cannot be {name}")
            if size >= _FRAMES_AT_ONCE:
                yield _unzipped(pending)
                pending, size = [], 0
        if problems:
            raise AudioError(*problems)
        if pending:
            yield _unzipped(pending)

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
        if len(self.probes.setdefault(number, frames[:0])) < _PROBE_FRAMES:
            self.probes[number] = torch.cat([self.probes[number], frames])[:_PROBE_FRAMES].clone()
        earlier, hop = self.speakers[number], self.extractor.mfcc.settings.hop_seconds
        seconds = round(earlier.seconds + len(frames) * hop, 2)
        self.speakers[number] = Speaker(name, seconds, [*earlier.clips, digest])
        self.owners[digest] = name
        self.outcome.added[name] += 1
        return number


def _unzipped(pairs: list[tuple[Tensor, int]]) -> tuple[list[Tensor], Tensor]:
    labels = torch.tensor([label for _, label in pairs], device=pairs[0][0].device)
    return [frames for frames, _ in pairs], labels


def _refuse_if_discriminative(stored: Stored) -> None:
    for stage in stages_of(stored.recipe):
        if stage.discriminative:
            raise SpkidError(
                f"{stage.name.upper()} trained this model's speakers against each other, so one"
                " added later would be judged unfairly; run spkid-train again with everyone,"
                " or enrol into a new file"
            )


def _with_trained(
    stored: Stored, batches: list[tuple[list[Tensor], Tensor]], speakers: list[Speaker]
) -> SpeakerModel:
    """Run the model's own recipe on the new speakers alone."""
    model, stages = stored.model, stages_of(stored.recipe)
    if not batches or not isinstance(model, FrameModel):
        return model
    labels, order = torch.cat([labels for _, labels in batches]).sort(stable=True)
    if labels[0] < model.speakers:
        raise SpkidError(
            f"{speakers[int(labels[0])].name} is enrolled, and {model.kind} cannot take more"
            " speech; remove the speaker and enrol all their recordings at once"
        )
    frames = Frames.pack([each for utterances, _ in batches for each in utterances])
    speech = Labelled(frames.select(order), labels - model.speakers)
    fewest, speaker = speech.by_speaker.lengths.min(0)
    require(
        int(fewest) >= max(stage.least_frames() for stage in stages),
        f"{speakers[model.speakers + int(speaker)].name}: too little speech; give more",
    )
    trained = run(stages, Training(speech))
    assert isinstance(trained, FrameModel)
    return model.joined(trained)
