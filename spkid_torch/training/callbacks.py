"""What happens around the steps: curves, timing, checkpoints and progress bars."""

import time
from typing import Any, cast

import lightning as L
from tqdm import tqdm

from spkid_torch.algorithms.stage import Report
from spkid_torch.training.module import RecipeModule
from spkid_torch.training.plan import FIT, REHEARSAL, Progress, Step

_LOG_SECONDS = 0.25


class Recorder(L.Callback):
    """Logs and times the steps, and saves the progress.

    Reading a report waits for the device, so reports are gathered and read a few times a second.
    """

    def __init__(self, checkpoint_seconds: float) -> None:
        self.checkpoint_seconds = checkpoint_seconds
        self.unread: list[tuple[Step, Report]] = []
        self.read_at = self.saved_at = 0.0

    def on_train_start(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self.read_at = self.saved_at = time.perf_counter()

    def on_train_batch_end(
        self, trainer: L.Trainer, pl_module: L.LightningModule, outputs: Any, batch: int, _: int
    ) -> None:
        if not trainer.is_global_zero:
            return
        module = cast(RecipeModule, pl_module)
        step, now = module.plan[batch], time.perf_counter()
        self.unread.append((step, outputs or {}))
        share = module.share_of(step)
        due = step.ends_stage or now - self.saved_at >= self.checkpoint_seconds
        if share or due or now - self.read_at >= _LOG_SECONDS:
            progress = module.progress
            self._read(module, step)
            if share and not module.borrowed:
                path, key = share
                Progress(key, model=progress.model, curve=progress.curve).save(path)
            if due:
                progress.save(module.task.checkpoint)
                self.saved_at = time.perf_counter()
            self.read_at = time.perf_counter()

    def _read(self, module: RecipeModule, last: Step) -> None:
        """Log the unread steps, and add their seconds to their stage's."""
        progress, stage = module.progress, module.task.stages[last.place]
        curves = [{name: float(value) for name, value in r.items()} for _, r in self.unread]
        name = stage.name if last.phase == FIT else REHEARSAL
        seconds = time.perf_counter() - self.read_at
        frames = len(curves) * stage.frames_a_step(module.phases[last.phase].speech)
        progress.curve = dict(curves[-1])
        for (step, _), curve in zip(self.unread, curves, strict=True):
            accuracy = curve.pop("held_out_accuracy", None)
            scalars = {f"train/{k}": v for k, v in curve.items()} if step.phase == FIT else {}
            if accuracy is not None:
                scalars["validation/accuracy"] = progress.validation_accuracy = accuracy
            if step == last and step.phase == FIT and not module.borrowed:
                scalars["train/frames_per_second"] = frames / seconds
            for logger in module.loggers:
                logger.log_metrics(scalars, step.tick)
        progress.seconds[name] = progress.seconds.get(name, 0) + seconds
        self.unread.clear()


class StageBars(L.Callback):
    """A bar for each stage, where the output is a terminal."""

    bar: tqdm | None = None

    def on_train_batch_start(
        self, trainer: L.Trainer, pl_module: L.LightningModule, batch: int, _: int
    ) -> None:
        module = cast(RecipeModule, pl_module)
        step = module.plan[batch]
        if self.bar is None and trainer.is_global_zero:
            name = module.task.stages[step.place].name
            title = name if step.phase == FIT else f"{name} ({step.phase})"
            self.bar = tqdm(None, title, step.total, False, initial=step.number, disable=None)

    def on_train_batch_end(
        self, trainer: L.Trainer, pl_module: L.LightningModule, outputs: Any, batch: int, _: int
    ) -> None:
        module = cast(RecipeModule, pl_module)
        if self.bar is not None:
            self.bar.set_postfix(module.progress.curve, refresh=False)
            self.bar.update()
            if module.plan[batch].ends_stage:
                self.bar.close()
                self.bar = None
