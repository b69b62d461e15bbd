"""How far a run has come, and files that hold such state."""

import io
import logging
import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from spkid_torch.corpora import checked

log = logging.getLogger(__name__)


@dataclass
class Progress:
    """All that a run resumes from, beside its models. It is the same on every rank."""

    key: str = ""
    """Stands for the speech and the settings."""
    done: int = 0
    stop: float | None = None
    """The `model.stop` at which a callback ended the validation pass."""
    unfinished: float | None = 0.0
    """The present pass's `reach`, or None once the last step is done."""
    choices: dict[str, Tensor] = field(default_factory=dict)
    memory: dict[str, Tensor] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    cached_steps: int = 0
    """Those taken from an earlier job, whose time is in that job's `seconds` only."""
    backends: list[str] = field(default_factory=list)
    """Those that steps ran on. There is a second only if the first failed."""
    validation_accuracy: float | None = None

    def chosen(self) -> dict[str, float]:
        """The settings that the run chose for itself."""
        chosen = {name: round(float(value), 6) for name, value in self.choices.items()}
        return chosen | ({"stop": self.stop} if self.stop else {})


def save(state: dict[str, Any], path: Path) -> None:
    encoded = io.BytesIO()  # torch's own writer hides the error of a full disk.
    torch.save(state, encoded)
    with checked.writing(path) as write:
        write(encoded.getbuffer())


def load(path: Path) -> dict[str, Any]:
    """What was saved, or nothing if the file is missing or damaged."""
    try:
        saved = checked.read(path)
        return {} if saved is None else torch.load(io.BytesIO(saved), "cpu", weights_only=True)
    except pickle.UnpicklingError:
        log.warning("%s: a callback's state is not plain data, so the run starts anew", path)
        return {}
