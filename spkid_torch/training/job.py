"""One run of `spkid-train`: read the corpus, `fit`, test, and fill the run's folder."""

import logging
import time
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from hydra.errors import InstantiationException
from hydra.utils import instantiate

from spkid_torch import background, kernels, storage
from spkid_torch.audio.clips import as_path
from spkid_torch.audio.conditions import NAMES, Condition, Conditions
from spkid_torch.audio.extraction import Extractor
from spkid_torch.corpora.keys import key_of, own_code, plugin_code
from spkid_torch.corpora.listing import as_list
from spkid_torch.corpora.memo import contents
from spkid_torch.corpora.splits import check_amounts, split_clips
from spkid_torch.devices import device_name
from spkid_torch.embedding.channel import Channel
from spkid_torch.errors import SettingError, in_brief, require
from spkid_torch.files import write_csv
from spkid_torch.models.recipe import Recipe
from spkid_torch.parts import located
from spkid_torch.report.runs import SKIPPED
from spkid_torch.settings import build, check, check_names
from spkid_torch.training import presets, progress, results
from spkid_torch.training.corpus import Corpus
from spkid_torch.training.options import Options, TrainerOptions

log = logging.getLogger(__name__)

_WORD_SECONDS = 0.03  # The shortest clip that holds a frame, for training on isolated words.
_TENSORBOARD = "lightning.pytorch.loggers.TensorBoardLogger"
_DECIDING = (
    "model",
    "seed",
    "channel",
    "backend",
    "held_out",
    "validate",
    "logger",
    "callbacks",
    "test",
    "conditions",
)
"""What a run's files depend on, besides the features, the split, the background and the code."""


class Job:
    """Making one from a resolved config checks every setting that it can without the speech."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.options = options = build(Options, config, "")
        self.config = {**config, "data": _with_absolute_path(options.data)}
        self.trainer_options = TrainerOptions.of(options.trainer)
        kernels.check_name(options.backend)
        build(check_amounts, options.split, "split")
        conditions = build(Conditions.of, options.conditions, "conditions")
        tested, copied = map(as_list, (options.test["conditions"], options.augment))
        for name in *tested, *copied:
            require(name in NAMES, f"{name}: is no condition; choose among {', '.join(NAMES)}")
        require(not {"clean", "short"} & {*copied}, "augment: takes neither clean nor short")
        self.tested = [Condition(name, conditions) for name in tested if name != "clean"]
        self.augment = [
            Condition(n, conditions, f"{options.seed} {at}") for at, n in enumerate(copied)
        ]
        self.data = dict(self.config["data"])
        self.reader = located(self.data.pop("_target_", None), "data._target_")
        if self.data.get("pattern") is None:  # So that another reader can take a folder's place.
            self.data.pop("pattern", None)
        check(self.reader, self.data, "data")
        self.front_end = presets.front_end(options.features)
        self.recipe = Recipe.imported(options.model)
        self.recipe.check(self.front_end.dim)
        channels = [stage for _, stage in self.recipe.stages if isinstance(stage, Channel)]
        self.surroundings = [conditions, *(each.conditions() for each in channels if each.channels)]
        self.start = background.for_training(options.background, self.front_end, self.recipe)
        self.plugins = [self.reader, *self.recipe.kinds.values()]
        for group in "logger", "callbacks":
            for key, own in filter(all, config[group].items()):
                setting = f"{group}.{key}"
                require(isinstance(own, dict), f"{setting}={own}: must be a group with a _target_")
                if own.get("_target_") != _TENSORBOARD:  # Lightning is slow to import.
                    self.plugins.append(kind := located(own.get("_target_"), f"{setting}._target_"))
                    check_names(kind, [name for name in own if name[0] != "_"], setting)

    def run(self, folder: Path) -> dict[str, Any]:
        """Train, unless the folder holds this very run. Gives its metrics."""
        device, began = self.trainer_options.first_device(), time.perf_counter()
        corpus = self._corpus(folder, device)
        seconds = {"features": time.perf_counter() - began}
        fingerprint = self._fingerprint(corpus, device)
        if finished := results.finished(folder, fingerprint):
            log.info("Already finished: %s", folder)
            return finished
        return self._train(folder, corpus, fingerprint, seconds)

    def _corpus(self, folder: Path, device: torch.device) -> Corpus:
        options, words = self.options, self.data.get("words")
        shortest = min(options.shortest, _WORD_SECONDS) if words else options.shortest
        extractor = Extractor(self.front_end.to(device), options.channel, shortest)
        clips = self.reader(**self.data)
        if options.skip_bad:
            clips, problems = extractor.sorted_out(clips)
            write_csv(folder / SKIPPED, ["problem"], [[each] for each in problems])
            if problems:
                log.warning("Skipped %d unusable clips; see %s", len(problems), folder / SKIPPED)
        sides = split_clips(clips, **options.split, seed=options.seed)
        corpus = Corpus(*sides, extractor, as_path(options.cache) / "features", {}, self.augment)
        corpus.check(self.recipe.least_frames)
        corpus.check_unheard(self.start.background_clips if self.start else [])
        return corpus

    def _fingerprint(self, corpus: Corpus, device: torch.device) -> str:
        """Stands for all that the run's files depend on."""
        return key_of(
            [corpus.key, [(str(clip), clip.speaker) for clip in corpus.testing]],
            [self.config[key] for key in _DECIDING],
            contents(file for each in self.surroundings for file in (*each.rooms, *each.sounds)),
            self.start and storage.checksum("", self.start.model.state_dict()),
            [own_code(), plugin_code(*self.plugins), device.type],
        )

    def _train(
        self, folder: Path, corpus: Corpus, fingerprint: str, seconds: dict[str, float]
    ) -> dict[str, Any]:
        from spkid_torch.training import board  # Lightning is slow to import.
        from spkid_torch.training.callbacks import Checkpointer
        from spkid_torch.training.datamodule import SpeakerDataModule
        from spkid_torch.training.fitting import fit
        from spkid_torch.training.trainer import quiet, trainer_for

        options, config, device = self.options, self.config, corpus.extractor.front_end.device
        kernels.resolved(options.backend, device)  # A card's first check is no stage's time.
        checkpoint = folder / "checkpoint.pt"
        with board.in_utf8(folder) as place, quiet():
            loggers, callbacks = (_made(config, group, place) for group in ("logger", "callbacks"))
            callbacks.append(Checkpointer(checkpoint, options.checkpoint_seconds, fingerprint))
            placed = asdict(replace(self.trainer_options, accelerator=device.type))
            trainer = trainer_for(**placed, loggers=loggers, callbacks=callbacks)
            leads = trainer.node_rank == 0 and trainer.local_rank == 0
            earlier = progress.load(checkpoint)
            if resumes := earlier.get("fingerprint") == fingerprint:
                log.info("Resuming after step %d", earlier["done"])
            elif leads:
                results.begin(folder, config)
            del earlier
            identifier = fit(
                SpeakerDataModule(corpus, held_out=options.held_out, seed=options.seed),
                self.recipe.settings,
                trainer=trainer,
                ckpt_path=checkpoint if resumes else None,
                **{key: config[key] for key in ("validate", "seed", "background", "backend")},
            )
            if not leads:
                return {}
            done: Any = trainer.lightning_module.progress
            facts = {
                "validation_accuracy": done.validation_accuracy,
                "choices": done.chosen(),
                "seconds": seconds | done.seconds,
                "cached_steps": done.cached_steps,
                "device": device_name(device),
                "backend": done.backends,
                "ranks": trainer.world_size,
                "fingerprint": fingerprint,
            }
            stored = replace(
                identifier.stored, synthetic=self.reader.__module__.endswith("corpora.synthetic")
            )
            with kernels.use(options.backend):
                metrics = results.finish(
                    folder, config, corpus, stored, facts, loggers, self.tested
                )
        checkpoint.unlink(missing_ok=True)
        return metrics


def _made(config: Mapping[str, Any], group: str, folder: str) -> list[Any]:
    """A group's objects. A `save_dir` or `dirpath` of null is in the run's folder."""
    places, made = {"save_dir": folder, "dirpath": f"{folder}/checkpoints"}, []
    for key, own in filter(all, config[group].items()):
        filled = {name: place for name, place in places.items() if own.get(name, "") is None}
        try:
            made.append(instantiate(own, _convert_="all", _partial_=True)(**filled))
        except (InstantiationException, TypeError, ValueError) as error:
            raise SettingError(f"{group}.{key}: {in_brief(error)}") from error
    return made


def _with_absolute_path(data: dict[str, Any]) -> dict[str, Any]:
    """One name for a corpus, wherever a run starts."""
    for key in "path", "store":  # The number 7 may have been written 007.
        value = data.get(key)
        require(
            isinstance(value, str | None), f"data.{key}={value}: must be text; put it in quotes"
        )
    path = data.get("path")
    return data if path is None else {**data, "path": str(as_path(path).absolute())}
