"""Backgrounds for supervector models. One ships with the package, and NOTICE credits its speech."""

import os
from dataclasses import replace
from pathlib import Path

from spkid_torch import storage
from spkid_torch.algorithms.background import Background
from spkid_torch.algorithms.stage import Stage
from spkid_torch.errors import SettingError, require
from spkid_torch.features import FeatureSettings
from spkid_torch.models import Supervectors

SHIPPED = Path(__file__).with_name("librispeech.safetensors")


def load(path: str | os.PathLike[str] = SHIPPED) -> storage.Stored:
    """Any supervector model, without its enrolled speakers."""
    stored = storage.load(path)
    if not isinstance(stored.model, Supervectors):
        raise SettingError(f"{path}: holds {stored.model.kind}; train it with model=supervector")
    return replace(stored, model=stored.model.emptied(), speakers=[], calibration=None)


def anonymous(path: str | os.PathLike[str]) -> storage.Stored:
    """A background to give away: nobody who is enrolled on it is taken for one of its speakers."""
    stored = load(path)
    return replace(stored, background=[], cohort=[""] * len(stored.cohort))


def for_training(
    choice: str | None, features: FeatureSettings, stages: list[Stage]
) -> storage.Stored | None:
    """`choice` is a path, None, or `auto` for the shipped background where it fits."""
    takers = [stage for stage in stages if isinstance(stage, Background)]
    if choice is None or not takers:
        return None
    stored = load(SHIPPED if choice == "auto" else choice)
    fits = stored.features == features and takers[0].fits(stored.model)
    require(
        fits or choice == "auto",
        f"background={choice}: has other features, streams or size; give the settings that"
        " spkid info --json shows for it",
    )
    return stored if fits else None


def is_under(stored: storage.Stored, path: str | os.PathLike[str]) -> bool:
    """Whether the model is built on that background."""
    ours, theirs = stored.model, load(path).model
    return isinstance(ours, Supervectors) and ours.means.cpu().equal(theirs.get_buffer("means"))
