"""One run: read the corpus, train, test, and fill the run's folder."""

import logging
import time
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from spkid_torch import background, kernels, storage
from spkid_torch.algorithms.background import Background
from spkid_torch.algorithms.recipe import Recipe, stages_of
from spkid_torch.data.cache import key_of
from spkid_torch.data.clips import as_path
from spkid_torch.data.extraction import Extractor
from spkid_torch.devices import chosen_device, device_name
from spkid_torch.errors import SpkidError, require
from spkid_torch.features import MFCC, FeatureSettings
from spkid_torch.models import SpeakerModel
from spkid_torch.models.supervectors import NOBODY, Supervectors
from spkid_torch.settings import build
from spkid_torch.training import results
from spkid_torch.training.corpus import Corpus, listed_clips
from spkid_torch.training.options import Options, TrainerOptions
from spkid_torch.training.plan import Progress

log = logging.getLogger(__name__)

_WORD_SECONDS = 0.03  # The shortest clip that holds a frame, for training on isolated words.
_DECIDING = "model", "seed", "channel", "backend", "held_out", "rehearse", "rooms"
"""What a result depends on, besides the features, the split and the background."""


def run(config: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Train as the resolved config says, unless the folder holds that run. Gives its metrics."""
    options = build(Options, config, "")
    trainer_options = TrainerOptions.of(options.trainer)
    config = {**config, "data": _with_absolute_path(options.data)}
    features = build(FeatureSettings, config["features"], "features")
    stages = stages_of(config["model"])
    if not any(isinstance(stage, Background) for stage in stages):
        require(not options.rooms, f"rooms={options.rooms}: only model=supervector learns rooms")
        require(
            options.background in ("auto", None),
            f"background={options.background}: only model=supervector starts from one",
        )
    start = background.for_training(options.background, features, stages)
    accelerator = trainer_options.accelerator
    device = chosen_device({"auto": None, "gpu": "cuda"}.get(accelerator, accelerator))

    began = time.perf_counter()
    shortest = _WORD_SECONDS if config["data"].get("words") else Extractor.shortest
    extractor = Extractor(MFCC(features).to(device), options.channel, shortest)
    corpus = Corpus(*listed_clips(config), extractor, as_path(options.cache) / "features")
    corpus.check(max(stage.least_frames() for stage in stages))
    seconds = {"features": time.perf_counter() - began}

    tested = [(str(clip), clip.speaker) for clip in corpus.testing]
    settings = [config[key] for key in _DECIDING], device.type
    begun = start and storage.checksum("", start.model.state_dict())
    fingerprint = key_of(corpus.key, tested, settings, begun)
    if finished := results.finished(folder, fingerprint):
        log.info("Already finished: %s", folder)
        return finished

    from spkid_torch.training import board  # Lightning is slow to import.
    from spkid_torch.training.module import RecipeModule, Task
    from spkid_torch.training.trainer import fit, trainer_for

    kernels.resolved(options.backend, device)  # A card's first check is no stage's time.
    task = Task(
        corpus,
        stages,
        start.model if start else None,
        options.seed,
        options.backend,
        options.held_out,
        options.rehearse,
        fingerprint,
        folder / "checkpoint.pt",
    )
    placed = asdict(replace(trainer_options, accelerator=device.type))
    with board.logger_in(folder) as logger:
        trainer = trainer_for(placed, logger, options.checkpoint_seconds)
        leads = trainer.node_rank == 0 and trainer.local_rank == 0
        if earlier := Progress.load(task.checkpoint, fingerprint):
            log.info("Resuming after step %d", earlier.done)
        elif leads:
            results.begin(folder, config)
        fit(trainer, RecipeModule(task))
    if not leads:
        return {}
    progress = Progress.load(task.checkpoint, fingerprint)
    if progress is None or progress.model is None or not progress.complete:
        raise SpkidError(
            f"{folder}: training stopped before its last step, or another run is writing there;"
            " run the command again, in a folder of its own"
        )

    choices = {name: round(float(value), 6) for name, value in progress.choices.items()}
    model = progress.model.to(device)
    if options.rooms and isinstance(model, Supervectors):
        from spkid_torch.background.rooms import with_rooms  # SciPy is slow to import.

        began = time.perf_counter()
        with kernels.use(options.backend):
            model = with_rooms(model, corpus.training, extractor, options.rooms, options.seed)
        progress.seconds["rooms"] = time.perf_counter() - began
    stored = _stored(model, corpus, {**config["model"], **choices}, start)
    stored = replace(stored, synthetic=".synthetic." in config["data"]["_target_"])
    facts = {
        "validation_accuracy": progress.validation_accuracy if options.rehearse else None,
        "choices": choices,
        "seconds": seconds | progress.seconds,
        "cached_steps": progress.cached_steps,
        "device": device_name(device),
        "backend": progress.backends,
        "ranks": trainer.world_size,
        "fingerprint": fingerprint,
    }
    with kernels.use(options.backend):
        metrics = results.finish(folder, config, corpus, stored, facts)
    task.checkpoint.unlink()
    return metrics


def _with_absolute_path(data: dict[str, Any]) -> dict[str, Any]:
    """One name for a corpus, wherever a run starts."""
    for key in "path", "store":  # The number 7 may have been written 007.
        value = data.get(key)
        require(
            isinstance(value, str | None), f"data.{key}={value}: must be text; put it in quotes"
        )
    path = data.get("path")
    return data if path is None else {**data, "path": str(as_path(path).absolute())}


def _stored(
    model: SpeakerModel, corpus: Corpus, recipe: Recipe, start: storage.Stored | None
) -> storage.Stored:
    shaping = any(stage.discriminative or stage.pools_speakers for stage in stages_of(recipe))
    shapers, cohort = corpus.names if shaping else [], []
    if isinstance(model, Supervectors):  # The training speakers come first, and then the start's.
        cohort = [corpus.names[owner] for owner in model.owners.tolist() if owner != NOBODY]
        cohort = (cohort + (start.cohort if start else []))[: len(model.owners)]
    return storage.Stored(
        model,
        corpus.speakers(),
        corpus.extractor.mfcc.settings,
        recipe,
        sorted({*shapers, *(start.background if start else [])}),
        cohort,
        narrowband=corpus.narrowband,
    ).reconciled()
