"""One run: read the corpus, train, test, and fill the run's folder."""

import logging
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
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
from spkid_torch.training.plan import Progress

log = logging.getLogger(__name__)

_WORD_SECONDS = 0.03  # The shortest clip that holds a frame, for training on isolated words.


@dataclass(frozen=True)
class Options:
    """The config's plain keys."""

    seed: int
    channel: int | None
    backend: str
    held_out: float
    rehearse: bool
    rooms: int
    checkpoint_seconds: float
    cache: str

    def __post_init__(self) -> None:
        require(self.seed >= 0, f"seed={self.seed}: must be 0 or more")
        require(0 < self.held_out < 1, f"held_out={self.held_out}: must be between 0 and 1")
        require(self.rooms >= 0, f"rooms={self.rooms}: must be 0 or more")
        kernels.use(self.backend)


def run(config: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Train as the resolved config says, unless the folder holds that run. Gives its metrics."""
    if (path := config["data"].get("path")) is not None:  # One name, wherever a run starts.
        config = {**config, "data": {**config["data"], "path": str(as_path(path).absolute())}}
    options = build(Options, {key: config[key] for key in Options.__annotations__}, "")
    features = build(FeatureSettings, config["features"], "features")
    stages = stages_of(config["model"])
    require(
        not options.rooms or any(isinstance(stage, Background) for stage in stages),
        f"rooms={options.rooms}: only model=supervector learns rooms",
    )
    start = background.for_training(config["background"], features, stages)
    accelerator = config["trainer"]["accelerator"]
    device = chosen_device({"auto": None, "gpu": "cuda"}.get(accelerator, accelerator))

    began = time.perf_counter()
    shortest = _WORD_SECONDS if config["data"].get("words") else Extractor.shortest
    extractor = Extractor(MFCC(features).to(device), options.channel, shortest)
    corpus = Corpus(*listed_clips(config), extractor, as_path(options.cache) / "features")
    corpus.check(max(stage.least_frames() for stage in stages))
    seconds = {"features": time.perf_counter() - began}

    tested = [(str(clip), clip.speaker) for clip in corpus.testing]
    settings = (
        {**asdict(options), "checkpoint_seconds": None, "cache": None},
        config["model"],
        device.type,
    )
    begun = start and storage.checksum("", start.model.state_dict())
    fingerprint = key_of(corpus.key, tested, settings, begun)
    if finished := results.finished(folder, fingerprint):
        log.info("Already finished: %s", folder)
        return finished

    from spkid_torch.training.module import RecipeModule, Task  # Lightning is slow to import.
    from spkid_torch.training.trainer import board, fit, trainer_for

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
    placed = {**config["trainer"], "accelerator": device.type}
    trainer = trainer_for(placed, folder, options.checkpoint_seconds)
    leads = trainer.node_rank == 0 and trainer.local_rank == 0
    if earlier := Progress.load(task.checkpoint, fingerprint):
        log.info("Resuming after step %d", earlier.done)
    elif leads:
        results.begin(folder, config)
    fit(trainer, RecipeModule(task))
    if not leads:
        return {}
    progress = Progress.load(task.checkpoint, fingerprint)
    if progress is None or progress.model is None:
        raise SpkidError(f"{folder}: another run is writing there; give each its own folder")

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
        "device": device_name(device),
        "backend": progress.backends,
        "ranks": trainer.world_size,
        "fingerprint": fingerprint,
    }
    with kernels.use(options.backend):
        metrics = results.finish(folder, config, corpus, stored, facts, board(folder))
    task.checkpoint.unlink()
    return metrics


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
