"""Steps that one job takes for all of a sweep, such as LBG's. They are kept beside the features."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from spkid_torch.corpora.keys import key_of, own_code, plugin_code
from spkid_torch.models.stage import Report
from spkid_torch.parts import rebuilt
from spkid_torch.training import progress

if TYPE_CHECKING:
    from spkid_torch.training.module import Planned, SpeakerModule


def place_of(module: "SpeakerModule", planned: "Planned") -> Path | None:
    """Where jobs share the step's result, if they can."""
    step, data = planned.step, module.data
    stage: Any = None if step.place else step.stage.shared(step.number)
    if not (stage and data.corpus.cache):
        return None
    speech = data.corpus.key, None if planned.final else [data.held_out, data.seed]
    rounding = module.backend(), module.device.type, module.trainer.world_size
    code = own_code(), plugin_code(type(stage))
    key = key_of(speech, stage.type_name, asdict(stage), rounding, code)
    return data.corpus.cache / f"{key}.start"


def borrowed(module: "SpeakerModule", planned: "Planned") -> Report | None:
    """Set the model to the step's result and give its report, if an earlier job kept them."""
    if not (path := place_of(module, planned)):
        return None
    strategy = module.trainer.strategy  # Rank 0 reads for all, so that all see the same.
    if not (kept := strategy.broadcast(progress.load(path) if strategy.is_global_zero else {})):
        return None
    planned.training.model = rebuilt(kept["model"], kept["tensors"]).to(module.device)
    return {name: torch.tensor(value) for name, value in kept["curve"].items()}


def keep(module: "SpeakerModule", path: Path, curve: dict[str, float]) -> None:
    assert module.model
    model = {"model": module.model.description(), "tensors": dict(module.model.state_dict())}
    progress.save(model | {"curve": curve}, path)
