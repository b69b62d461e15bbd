"""Backgrounds: a UBM with its NAP directions and cohort, and nobody enrolled.

One ships with the package, and NOTICE credits its speech.
"""

import os
from dataclasses import replace
from pathlib import Path

from spkid_torch import storage
from spkid_torch.errors import SettingError, SpkidError, require
from spkid_torch.features import FrontEnd
from spkid_torch.models.recipe import Recipe
from spkid_torch.parts import under

SHIPPED = Path(__file__).with_name("librispeech.safetensors")


def load(path: str | os.PathLike[str] = SHIPPED) -> storage.Stored:
    """Any embedding model, without its enrolled speakers."""
    stored = storage.load(path)
    try:
        model = stored.model.emptied()
    except SpkidError as error:
        raise SettingError(f"{path}: {error}") from None
    return replace(stored, model=model, speakers=[], calibrator=stored.calibrator.built_in())


def anonymous(path: str | os.PathLike[str]) -> storage.Stored:
    """A background to give away: nobody who is enrolled on it is taken for one of its speakers."""
    stored = load(path)
    scorer = stored.model.arguments()["scorer"].replace(names=[""] * len(stored.model.cohort))
    return replace(stored, contributors=[], model=stored.model.replace(scorer=scorer))


def for_training(choice: str | None, front_end: FrontEnd, recipe: Recipe) -> storage.Stored | None:
    """`choice` is a path, None, or `auto` for the shipped background where it fits."""
    pooling = [stage for _, stage in recipe.stages if stage.pools_speakers]
    if choice is None or (choice == "auto" and not pooling):
        return None
    require(bool(pooling), f"background={choice}: only model=supervector starts from one")
    stored = load(SHIPPED if choice == "auto" else choice)
    alike = stored.front_end.description() == front_end.description()
    fits = alike and any(stage.starts_from(stored.model) for stage in pooling)
    require(
        fits or choice == "auto",
        f"background={choice}: has other features, streams or size; give the settings that"
        " spkid info --json shows for it",
    )
    return stored if fits else None


def is_under(stored: storage.Stored, path: str | os.PathLike[str]) -> bool:
    """Whether the model has that background's encoder."""
    ours, theirs = (
        storage.checksum("", under("encoder", each.model.state_dict()))
        for each in (stored, load(path))
    )
    return ours == theirs
