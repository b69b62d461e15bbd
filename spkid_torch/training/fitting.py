"""Training in one call."""

import logging
import os
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import lightning as L

from spkid_torch.corpora.sources import Voices
from spkid_torch.devices import chosen_device
from spkid_torch.errors import require
from spkid_torch.features import FrontEnd
from spkid_torch.identifier import Device, Identifier
from spkid_torch.training import presets
from spkid_torch.training.datamodule import SpeakerDataModule
from spkid_torch.training.module import SpeakerModule
from spkid_torch.training.trainer import plain_errors, quiet, trainer_for

log = logging.getLogger(__name__)


def fit(
    voices: Voices | SpeakerDataModule,
    model: presets.Choice = "pndm_gvq",
    *,
    features: presets.Choice | FrontEnd | None = None,
    sample_rate: int | None = None,
    validate: bool | None = None,
    seed: int = 0,
    device: Device = None,
    trainer: L.Trainer | None = None,
    ckpt_path: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Identifier:
    """Train a recipe on `{name: audio}`, a folder a speaker, or a manifest's training rows.

    Args:
        voices: their audio may be files, waveforms, or precomputed frames `(frames, dim)`.
        model: a recipe's name. `settings` changes any of its settings, or `SpeakerModule`'s.
        features: a preset's name, settings such as `{"dim": 60}`, or a `FrontEnd`.
        validate: whether to run a validation pass first. By default, only for a `trainer`.
        device: where the result lives, and where it trains unless there is a `trainer`.
        trainer: a `lightning.Trainer` of your own. The default one writes no file.
        ckpt_path: one of its checkpoints, to resume from.
    """
    validate = trainer is not None if validate is None else validate
    module = SpeakerModule(model, validate=validate, seed=seed, **settings)
    if isinstance(voices, SpeakerDataModule):
        require(not (features or sample_rate), "give features and sample_rate to the data module")
    else:
        voices = SpeakerDataModule(voices, features=features, sample_rate=sample_rate, seed=seed)
    with nullcontext() if trainer else quiet(), plain_errors():
        if trainer is None:
            place = chosen_device(device)
            trainer = trainer_for(place.type, [place.index] if place.index else 1)
        trainer.fit(module, datamodule=voices, ckpt_path=Path(ckpt_path) if ckpt_path else None)
    require(
        module.progress.done > 0, "the trainer took no step; if it has run before, make a new one"
    )
    if stop := module.progress.chosen().get("stop"):
        log.warning("Training stopped early, at model.stop=%g", stop)
    return module.identifier(device or trainer.strategy.root_device)
