"""The Lightning loop: a training step is one step of one stage."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import lightning as L
import torch

from spkid_torch import kernels
from spkid_torch.algorithms.labelled import Labelled
from spkid_torch.algorithms.stage import Report, Stage, Training
from spkid_torch.data.cache import key_of
from spkid_torch.models import SpeakerModel
from spkid_torch.training.corpus import Corpus
from spkid_torch.training.plan import FIT, REHEARSAL, Progress, Step, steps_of

_VALIDATIONS_A_STAGE = 8


@dataclass(frozen=True)
class Task:
    """What to train. Each rank is handed a copy."""

    corpus: Corpus
    stages: list[Stage]
    background: SpeakerModel | None
    seed: int
    backend: str
    held_out: float
    rehearse: bool
    fingerprint: str
    checkpoint: Path


class RecipeModule(L.LightningModule):
    """The rehearsal, then the fit. Every rank holds the whole model and the kernels share out."""

    def __init__(self, task: Task) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.task = task
        self.phases: dict[str, Training] = {}
        self.plan: list[Step] = []
        self.progress = Progress(task.fingerprint)
        self.borrowed: Progress | None = None
        """The present step's result, if it was taken from an earlier job."""

    def configure_optimizers(self) -> Any:
        return None

    def setup(self, stage: str) -> None:
        task, device = self.task, self.trainer.strategy.root_device
        speech = Labelled(
            task.corpus.speech.frames.to(device), task.corpus.speech.labels.to(device)
        )
        background = task.background and task.background.to(device)
        choosers = [place for place, each in enumerate(task.stages) if each.chooses]
        if task.rehearse or choosers:
            fitted, validation = speech.hold_out(task.held_out, task.seed)
            self.phases[REHEARSAL] = Training(fitted, task.seed, validation, background)
            rehearsed = task.stages if task.rehearse else task.stages[: choosers[-1] + 1]
            self.plan += steps_of(REHEARSAL, rehearsed, self.phases[REHEARSAL])
        self.phases[FIT] = Training(speech, task.seed, start=background)
        self.plan += steps_of(FIT, task.stages, self.phases[FIT])
        self.progress = self._load(task.checkpoint, task.fingerprint) or self.progress

    def train_dataloader(self) -> range:
        """A batch is a place in the plan, since a step reads all the speech or draws its own."""
        return range(self.progress.done, len(self.plan))

    def training_step(self, position: int, _: int) -> Report:
        step, progress = self.plan[position], self.progress
        training = self.phases[step.phase]
        training.model, training.choices = progress.model, progress.choices
        training.memory = {k: v.to(self.device) for k, v in progress.memory.items()}
        # The rehearsal's last accuracy is reported, and the others only draw a curve.
        reported = step.phase == REHEARSAL and self.plan[position + 1].phase == FIT
        with torch.no_grad(), kernels.use(self.task.backend), kernels.among_ranks():
            share = self.share_of(step)
            self.borrowed = self._load(*share) if share else None
            if self.borrowed:
                training.model = self.borrowed.model
                report = {k: torch.tensor(v) for k, v in self.borrowed.curve.items()}
            else:
                report = self.task.stages[step.place].step(training, step.number)
            due = step.ends_stage or (step.number + 1) % -(-step.total // _VALIDATIONS_A_STAGE) == 0
            if reported or ((share or due) and not self.borrowed):
                report |= training.validate(prune=not reported)
        if (backend := self._backend()) not in progress.backends:
            progress.backends.append(backend)
        progress.model, progress.done = training.model, position + 1
        progress.complete = progress.done == len(self.plan)
        progress.cached_steps += self.borrowed is not None
        progress.memory = {} if step.ends_stage else training.memory
        return report

    def share_of(self, step: Step) -> tuple[Path, str] | None:
        """Where jobs share the step's result, if they can, and under which fingerprint."""
        task = self.task
        if step.place or not (stage := task.stages[0].shared(step.number)):
            return None
        speech = task.corpus.key, [task.held_out, task.seed] if step.phase == REHEARSAL else None
        rounding = self._backend(), self.device.type, self.trainer.world_size
        key = key_of(speech, stage.name, asdict(stage), rounding)
        return task.corpus.cache / f"{key}.start", key

    def _backend(self) -> str:
        return kernels.resolved(self.task.backend, self.device)

    def _load(self, path: Path, fingerprint: str) -> Progress | None:
        """Rank 0 reads for all, so that no two ranks see different files."""
        strategy = self.trainer.strategy
        found = strategy.broadcast(
            Progress.load(path, fingerprint) if strategy.is_global_zero else None
        )
        if found and found.model:
            found.model.to(strategy.root_device)
        return found
