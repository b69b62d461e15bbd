"""The backgrounds that ship with the package, one a sample rate. NOTICE credits their speech."""

import os
from pathlib import Path

from spkid_torch import storage
from spkid_torch.algorithms.stage import Stage
from spkid_torch.errors import require
from spkid_torch.features import FeatureSettings
from spkid_torch.models.supervectors import Supervectors

SHIPPED = {int(path.stem): path for path in Path(__file__).parent.glob("*.safetensors")}


def load(base: str | os.PathLike[str] | int) -> storage.Stored:
    """The shipped background of a sample rate, or any supervector model without its speakers."""
    rates = " and ".join(map(str, sorted(SHIPPED)))
    require(not isinstance(base, int) or base in SHIPPED, f"backgrounds ship for {rates} Hz only")
    path = SHIPPED[base] if isinstance(base, int) else base
    stored = storage.load(path)
    require(
        isinstance(stored.model, Supervectors),
        f"{path}: holds {stored.model.kind}; a background is trained with model=supervector",
    )
    assert isinstance(stored.model, Supervectors)
    kept = stored.features, stored.recipe, stored.background, stored.synthetic, stored.narrowband
    return storage.Stored(stored.model.emptied(), [], *kept)


def for_training(
    choice: str | None, features: FeatureSettings, stages: list[Stage]
) -> storage.Stored | None:
    """`choice` is a path, None, or `auto` for the shipped background where it fits."""
    path = SHIPPED.get(features.sample_rate) if choice == "auto" else choice
    if path is None or not any(stage.takes_background for stage in stages):
        return None
    stored = load(path)
    fits = stored.features == features
    require(fits or choice == "auto", f"background={path}: was trained on other features")
    return stored if fits else None


def shares_background(stored: storage.Stored, base: str | os.PathLike[str] | int) -> bool:
    ours, theirs = stored.model, load(base).model
    return isinstance(ours, Supervectors) and ours.means.cpu().equal(theirs.get_buffer("means"))
