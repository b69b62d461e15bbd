"""The steps of a run, and how far it has come."""

import io
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from spkid_torch.algorithms.stage import Stage, Training
from spkid_torch.data import checked
from spkid_torch.models import KINDS, SpeakerModel

REHEARSAL, FIT = "rehearsal", "fit"
"""A rehearsal trains on part of the training speech and validates on the rest. The fit uses all."""


class Step(NamedTuple):
    phase: str
    place: int
    """The stage's place in the recipe."""
    number: int
    """The step's number in the stage, of `total`."""
    total: int
    tick: int
    """Its place on TensorBoard's axis, which continues across the stages of a phase."""

    @property
    def ends_stage(self) -> bool:
        return self.number + 1 == self.total


def steps_of(phase: str, stages: list[Stage], training: Training) -> list[Step]:
    totals = [stage.steps(training.speech) for stage in stages]
    spots = [(place, n, total) for place, total in enumerate(totals) for n in range(total)]
    return [Step(phase, *spot, tick) for tick, spot in enumerate(spots)]


@dataclass
class Progress:
    """All that a run resumes from. It is the same on every rank."""

    fingerprint: str
    done: int = 0
    complete: bool = False
    """Whether every step of the plan is done."""
    cached_steps: int = 0
    """Those taken from an earlier job, whose time is in that job's `seconds` only."""
    model: SpeakerModel | None = None
    choices: dict[str, Tensor] = field(default_factory=dict)
    memory: dict[str, Tensor] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    curve: dict[str, float] = field(default_factory=dict)
    """What the last step that was read reported."""
    backends: list[str] = field(default_factory=list)
    """Those that steps ran on. There is a second only if the first failed."""
    validation_accuracy: float | None = None

    def save(self, path: Path) -> None:
        model = self.model and (self.model.kind, dict(self.model.state_dict()))
        encoded = io.BytesIO()  # torch's own writer hides the error of a full disk.
        torch.save({**vars(self), "model": model}, encoded)
        with checked.writing(path) as write:
            write(encoded.getbuffer())

    @classmethod
    def load(cls, path: Path, fingerprint: str) -> Self | None:
        """What was saved for the same code, speech and settings, if anything."""
        if (saved := checked.read(path)) is None:
            return None
        values: dict[str, Any] = torch.load(io.BytesIO(saved), "cpu", weights_only=True)
        if values["fingerprint"] != fingerprint:
            return None
        if values["model"]:
            kind, tensors = values["model"]
            values["model"] = KINDS[kind](**tensors)
        return cls(**values)
