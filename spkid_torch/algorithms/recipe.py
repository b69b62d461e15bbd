"""A recipe is the `model` config: a name, a list of stages, and their settings side by side."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from spkid_torch.algorithms.background import Background
from spkid_torch.algorithms.em import EM
from spkid_torch.algorithms.gvq import GVQ
from spkid_torch.algorithms.hwd import HWD
from spkid_torch.algorithms.lbg import LBG
from spkid_torch.algorithms.map import MAP
from spkid_torch.algorithms.mmd import MMD
from spkid_torch.algorithms.pndm import PNDM
from spkid_torch.algorithms.stage import Stage
from spkid_torch.errors import require
from spkid_torch.settings import build

Recipe = Mapping[str, Any]

STAGES: dict[str, type[Stage]] = {
    stage.name: stage for stage in (LBG, HWD, PNDM, GVQ, EM, MMD, Background, MAP)
}


def stages_of(recipe: Recipe) -> list[Stage]:
    """Each stage takes the settings that bear the names of its fields."""
    require("name" in recipe, "model.name is needed")
    names = recipe.get("stages", [])
    known = isinstance(names, list) and names and all(str(name) in STAGES for name in names)
    require(bool(known), f"model.stages={names}: must be a list of {', '.join(STAGES)}")
    stages, unused = [], recipe.keys() - {"name", "stages"}
    for kind in map(STAGES.__getitem__, names):
        own = {field.name: recipe[field.name] for field in fields(kind) if field.name in recipe}
        stages.append(build(kind, own, "model"))
        unused -= own.keys()
    require(not unused, f"model.{min(unused, default='')}: is no setting of {', '.join(names)}")
    return stages
