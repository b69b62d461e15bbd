"""A recipe as a LightningModule: a training step is one step of one stage."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from dataclasses import asdict
from functools import partial
from typing import Any, NamedTuple

import lightning as L
import torch
from torch import Tensor

from spkid_torch import background, kernels
from spkid_torch.corpora.keys import key_of
from spkid_torch.devices import no_autocast
from spkid_torch.errors import SettingError, require
from spkid_torch.features import FrontEnd
from spkid_torch.frames import Frames
from spkid_torch.identifier import Device, Identifier
from spkid_torch.models.base import Batch, SpeakerModel
from spkid_torch.models.recipe import Step
from spkid_torch.models.stage import Report, Training
from spkid_torch.parts import rebuilt, under
from spkid_torch.settings import check
from spkid_torch.storage import Speaker, Stored
from spkid_torch.training import presets, sharing
from spkid_torch.training.callbacks import Recorder
from spkid_torch.training.datamodule import SpeakerDataModule
from spkid_torch.training.progress import Progress

_VALIDATIONS_A_STAGE = 8
_MODELS = "model", "validated"


class Planned(NamedTuple):
    step: Step
    training: Training
    tick: int
    """Its place on a logger's axis, which continues across the stages of a pass."""
    ends_pass: bool

    @property
    def final(self) -> bool:
        return self.training.validation is None


class SpeakerModule(L.LightningModule):
    """Runs the recipe in one epoch: without the validation speech, and then again on all speech.

    Args:
        model: a recipe's name, or all its settings. `settings` changes any of them.
        validate: with False, the first pass runs only as far as a stage that needs it.
        background: a model file for a supervector to start from, None, or `auto` for the shipped.
    """

    model: SpeakerModel | None
    validated: SpeakerModel | None
    """The first pass's model, which has never heard the validation speech."""

    def __init__(
        self,
        model: presets.Choice = "pndm_gvq",
        *,
        validate: bool = True,
        background: str | os.PathLike[str] | None = "auto",
        seed: int = 0,
        backend: str = "fastest",
        **settings: Any,
    ) -> None:
        super().__init__()
        self.recipe, self.default_features = presets.recipe(model, settings)
        options = {"validate": validate, "seed": seed, "backend": backend}
        check(SpeakerModule, options, "")
        kernels.check_name(backend)
        options |= {
            "background": background and os.fspath(background),
            "model": self.recipe.settings,
        }
        self.save_hyperparameters(options, logger=False)
        self.automatic_optimization = False
        # DDP needs a parameter, and `global_step` counts an optimiser's steps.
        self.anchor = torch.nn.Parameter(torch.zeros(1))
        self.model = self.validated = None
        self.progress, self.facts = Progress(), dict[str, Any]()
        self.plan: list[Planned] = []

    def forward(self, frames: Frames) -> Tensor:
        """Scores, `(utterances, speakers)`."""
        return self._trained()(frames)

    def front_end(self) -> FrontEnd:
        return rebuilt(*self.facts["front_end"])

    def identifier(self, device: Device = None) -> Identifier:
        """The trained model, to identify with, enrol into or save."""
        require(
            self.progress.unfinished is None,
            "the trainer stopped training before its last step; resume it, or set model.stop",
        )
        model, facts = deepcopy(self._trained()), self.facts
        stored = Stored(
            self.front_end(),
            model,
            self.recipe.calibrator(),
            [Speaker(**each) for each in facts["speakers"]],
            self.recipe.having(**self.progress.chosen()).settings,
            facts["contributors"],
            facts["background_clips"],
            narrowband=facts["narrowband"],
            shortest=facts["shortest"],
        )
        return Identifier(stored, device)

    def _trained(self) -> SpeakerModel:
        if self.model is None or self.model.speakers != len(self.facts["speakers"]):
            raise SettingError("training has not come as far as a model of all speakers; fit on")
        return self.model

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD([self.anchor], lr=0)

    def configure_callbacks(self) -> list[L.Callback]:
        known = vars(self.trainer)["callbacks"]
        return [] if any(isinstance(each, Recorder) for each in known) else [Recorder()]

    @property
    def data(self) -> SpeakerDataModule:
        data = getattr(self.trainer, "datamodule", None)
        if not isinstance(data, SpeakerDataModule):
            raise SettingError("give the trainer a SpeakerDataModule, as its datamodule")
        return data

    def on_fit_start(self) -> None:
        trainer, options, corpus = self.trainer, self.hparams, self.data.corpus
        exact = trainer.precision == "32-true" or "mixed" in trainer.precision
        require(exact, f"precision={trainer.precision}: these models are float32; leave it out")
        front_end = corpus.extractor.front_end
        self.recipe.check(front_end.dim)
        corpus.check(self.recipe.least_frames)
        start = background.for_training(options["background"], front_end, self.recipe)
        background_clips = start.background_clips if start else []
        corpus.check_unheard(background_clips)
        if trainer.is_global_zero:
            corpus.warn_of_telephone_audio()
        speakers = list(map(asdict, corpus.speakers()))
        key = key_of(
            speakers, front_end.description(), dict(options), self.data.held_out, self.data.seed
        )
        if key != self.progress.key:
            require(not trainer.ckpt_path, f"{trainer.ckpt_path}: is of other speech or settings")
            self.progress, self.model, self.validated = Progress(key), None, None
        agreed = trainer.strategy.broadcast(self.progress.done) == self.progress.done
        require(
            trainer.strategy.reduce_boolean_decision(agreed),
            "the nodes found different checkpoints; give them all one shared folder",
        )
        shaping = any(s.discriminative or s.pools_speakers for _, s in self.recipe.stages)
        self.facts = {
            "front_end": (front_end.description(), dict(front_end.state_dict())),
            "speakers": speakers,
            "contributors": sorted(
                {*corpus.names * shaping, *(start.contributors if start else [])}
            ),
            "background_clips": background_clips,
            "narrowband": corpus.narrowband,
            "shortest": corpus.extractor.shortest,
        }
        final = Training(corpus.with_copies().to(self.device), options["seed"], names=corpus.names)
        final.background = start.model.to(self.device) if start else None
        final.augmented = partial(corpus.augmented, options["seed"])
        self._passes = [final]
        if options["validate"] or any(stage.chooses for _, stage in self.recipe.stages):
            fitted, validation = (each.to(self.device) for each in self.data.divide())
            self._passes.insert(0, Training(fitted, final.seed, validation, final.background))
        self._make_plan()
        self._val_batches = trainer.limit_val_batches
        trainer.limit_val_batches = self._val_batches if options["validate"] else 0

    def _make_plan(self) -> None:
        stop, self.plan = self.progress.stop, []
        for training in self._passes:
            steps = list(
                self.recipe.having(**{"stop": stop} if stop else {}).steps(training.speech)
            )
            if training.validation and not self.hparams["validate"]:
                last = max((step.place for step in steps if step.stage.chooses), default=-1)
                steps = [step for step in steps if step.place <= last]
            self.plan += [Planned(s, training, n, n + 1 == len(steps)) for n, s in enumerate(steps)]

    def on_train_batch_start(self, batch: int, batch_idx: int) -> int | None:
        finished = self.progress.done == len(self.plan)
        self.trainer.should_stop |= finished
        return -1 if finished else None

    def training_step(self, batch: int, batch_idx: int) -> Report:
        """The step is the one after the last that was done, whatever the batch's number."""
        progress, trainer = self.progress, self.trainer
        step, training, tick, _ = planned = self.plan[progress.done]
        if not tick:
            self.validated, self.model = self.model if self.hparams["validate"] else None, None
        training.model, training.choices = self.model, progress.choices
        training.memory = {k: v.to(self.device) for k, v in progress.memory.items() if step.number}
        with self._kernels():
            if (report := sharing.borrowed(self, planned)) is None:
                report = step.stage.step(training, step.number) or {}
            else:
                progress.cached_steps += 1
        self.model = training.current(SpeakerModel)  # type: ignore[type-abstract]
        progress.memory = {} if step.ends_stage else training.memory
        progress.done += 1
        progress.unfinished = None if progress.done == len(self.plan) else step.reach
        if (backend := self.backend()) not in progress.backends:
            progress.backends.append(backend)
        self.optimizers().step()  # type: ignore[union-attr]
        # For callbacks. A logger would wait for the device, so `Recorder` feeds those.
        due = not (step.number and tick % vars(trainer)["log_every_n_steps"]) or step.ends_stage
        if planned.final and due:
            self.log_dict(
                {f"train/{step.key}/{k}": v for k, v in report.items()}, logger=False, batch_size=1
            )
        trainer.val_check_batch = 1
        trainer.limit_val_batches = self._val_batches if self._validation_due(planned) else 0
        return report

    def _validation_due(self, planned: Planned) -> bool:
        step, validation = planned.step, planned.training.validation
        if not (validation and self.hparams["validate"] and self.model):
            return False
        every = self.trainer.val_check_interval
        if not step.place and step.stage.shared(step.number):  # LBG has yet to reach its size.
            every = step.total
        elif not isinstance(every, int):
            every = -(-step.total // _VALIDATIONS_A_STAGE)
        due = planned.ends_pass or step.ends_stage or (step.number + 1) % every == 0
        return due and self.model.speakers == validation.speakers

    def on_train_epoch_end(self) -> None:
        self.trainer.should_stop |= self.progress.done == len(self.plan)

    def teardown(self, stage: str) -> None:
        if "_val_batches" in vars(self):
            self.trainer.limit_val_batches = vars(self).pop("_val_batches")
        self.plan, self._passes = [], []

    def on_validation_epoch_start(self) -> None:
        self._hits: list[Tensor] = []

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        if self.trainer.sanity_checking:
            return
        fitting = bool(self.plan)
        if (model := self.model if fitting else self.validated) is None:
            raise SettingError("no model has finished a validation pass; fit with validate=True")
        # Pruning waits for the device, and the last accuracy of the pass is reported.
        rough = fitting and batch.labels.is_cpu and not self.plan[self.progress.done - 1].ends_pass
        with self._kernels():
            scores = model.shortlist(batch.frames, 1, 8) if rough else model(batch.frames)
        self._hits.append(scores.argmax(1) == batch.labels)

    def on_validation_epoch_end(self) -> None:
        if self._hits:
            self.progress.validation_accuracy = float(torch.cat(self._hits).double().mean())
            name, accuracy = "validation/accuracy", self.progress.validation_accuracy
            self.log(name, accuracy, logger=not self.plan, sync_dist=True)
            for logger in self.loggers if self.plan else ():  # Lightning would add an epoch curve.
                logger.log_metrics({name: accuracy}, self.progress.done - 1)

    def on_validation_end(self) -> None:
        """Stopping early chooses where the recipe ends, and the final pass then runs that far."""
        if self.trainer.should_stop and self.plan and not self._stopping:
            self.trainer.should_stop = False
            step, _, _, ends_pass = self.plan[self.progress.done - 1]
            if not ends_pass and (step.place or step.ends_stage):
                self.progress.stop = self.progress.unfinished
                self._make_plan()

    def on_validation_start(self) -> None:
        self._stopping = self.trainer.should_stop  # For a reason other than this validation.
        if not self.plan:
            self._refuse_other_speech()

    def on_test_start(self) -> None:
        self._refuse_other_speech()

    def _refuse_other_speech(self) -> None:
        """Labels are numbers, and validation speech is a share of the training clips."""
        corpus = self.data.corpus
        require(bool(self.facts), "the module is not trained; fit it, or load a checkpoint")
        corpus.check(1)
        require(
            list(map(asdict, corpus.speakers())) == self.facts["speakers"]
            and corpus.extractor.front_end.summary() == self.front_end().summary(),
            "the module was trained on other clips or features; give it the same voices, and"
            " new clips as test=",
        )

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        with self._kernels():
            accuracy = (self(batch.frames).argmax(1) == batch.labels).float().mean()
        self.log("test/accuracy", accuracy, batch_size=len(batch.labels), sync_dist=True)

    def backend(self) -> str:
        return kernels.resolved(self.hparams["backend"], self.device)

    @contextmanager
    def _kernels(self) -> Iterator[None]:
        shared = kernels.among_ranks() if self.trainer.world_size > 1 else nullcontext()
        with torch.no_grad(), no_autocast(), kernels.use(self.hparams["backend"]), shared:
            yield

    def get_extra_state(self) -> dict[str, Any]:
        models = {name: m.description() for name in _MODELS if (m := getattr(self, name))}
        return {"models": models, "progress": deepcopy(vars(self.progress)), "facts": self.facts}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.progress, self.facts = Progress(**deepcopy(state["progress"])), state["facts"]

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        """The models take their shapes from the state, so they are made before it is loaded."""
        described = state[f"{prefix}_extra_state"]["models"]
        for name in _MODELS:
            tensors = deepcopy(under(prefix + name, state))
            model = rebuilt(described[name], tensors).to(self.device) if name in described else None
            setattr(self, name, model)
        super()._load_from_state_dict(state, prefix, *others)
