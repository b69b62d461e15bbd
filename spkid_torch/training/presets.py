"""The recipes and feature sets of `conf/`, read without Hydra."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any

import numpy as np
import yaml

from spkid_torch.errors import require
from spkid_torch.features import FrontEnd
from spkid_torch.models.recipe import Recipe
from spkid_torch.parts import located
from spkid_torch.settings import build
from spkid_torch.training.options import renamed

type Choice = str | Mapping[str, Any]
"""The name of a preset, or all the settings of a config group."""

FEATURES = "fan_rosca"


def recipe(model: Choice, settings: Mapping[str, Any]) -> tuple[Recipe, str]:
    """The recipe with these settings changed, and the name of its features."""
    given = _preset("model", model) if isinstance(model, str) else _plain(model)
    features = given.pop("override /features", FEATURES)
    for name, value in _plain(settings).items():
        if isinstance(value, Mapping) and "_target_" not in value:
            value = {**given.get(name, {}), **value}
        given[name] = value
    return Recipe.imported(renamed({"model": given})["model"]), features


def front_end(features: Choice | FrontEnd, default: str = FEATURES) -> FrontEnd:
    """Settings without a `_target_` change those of the `default` preset."""
    if isinstance(features, FrontEnd):
        return features.eval()
    if isinstance(features, str):
        return front_end({}, features)
    settings = _plain(
        features if "_target_" in features else {**_preset("features", default), **features}
    )
    kind = located(target := settings.pop("_target_"), "features._target_")
    known = isinstance(kind, type) and issubclass(kind, FrontEnd)
    require(known, f"features._target_={target}: must be a FrontEnd")
    return build(kind, settings, "features").eval()


def _plain(value: Any) -> Any:
    """Without the types of NumPy and OmegaConf."""
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return list(map(_plain, value))
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _preset(group: str, name: str) -> dict[str, Any]:
    known = {f.name.removesuffix(".yaml"): f for f in (files("spkid_torch.conf") / group).iterdir()}
    require(name in known, f"{group}={name}: choose one of {', '.join(sorted(known))}")
    content, settings = yaml.safe_load(known[name].read_text("utf-8")), dict[str, Any]()
    for entry in content.pop("defaults", []):
        if entry != "_self_":
            settings |= _preset(group, entry) if isinstance(entry, str) else entry
    return settings | content.get(group, content)
