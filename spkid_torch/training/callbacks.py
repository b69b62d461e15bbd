"""What happens around the steps: curves, timing, checkpoints and progress bars."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import lightning as L
from lightning.pytorch.plugins import TorchCheckpointIO
from tqdm import tqdm

from spkid_torch.models.stage import Report
from spkid_torch.training import progress, sharing

if TYPE_CHECKING:
    from spkid_torch.training.module import Planned

_LOG_SECONDS = 0.25


class Recorder(L.Callback):
    """Times the steps, gives every one's curves to the loggers, and keeps those that jobs share.

    Reading a report waits for the device, so reports are gathered and read a few times a second.
    """

    def on_train_start(self, trainer: L.Trainer, module: Any) -> None:
        self.unread: list[tuple[Planned, Report]] = []
        self.read_at, self.cached = time.perf_counter(), module.progress.cached_steps

    def on_train_batch_end(self, trainer: L.Trainer, module: Any, report: Any, *_: Any) -> None:
        if not trainer.is_global_zero or report is None:
            return
        planned = module.plan[module.progress.done - 1]
        self.unread.append((planned, report))
        share = sharing.place_of(module, planned)
        borrowed = module.progress.cached_steps > self.cached
        if share or planned.step.ends_stage or time.perf_counter() - self.read_at >= _LOG_SECONDS:
            curve = self._read(module, borrowed)
            if share and not borrowed:
                sharing.keep(module, share, curve)
            self.read_at, self.cached = time.perf_counter(), module.progress.cached_steps

    def on_train_end(self, trainer: L.Trainer, module: Any) -> None:
        if self.unread:
            self._read(module, borrowed=False)

    def _read(self, module: Any, borrowed: bool) -> dict[str, float]:
        """Log the unread steps, and add their seconds to their stage's. Gives the last curve."""
        curves = [{name: float(value) for name, value in r.items()} for _, r in self.unread]
        seconds, last = time.perf_counter() - self.read_at, self.unread[-1][0]
        frames = len(curves) * last.step.stage.frames_a_step(last.training.speech)
        for (planned, _), curve in zip(self.unread, curves, strict=True):
            rate = (
                {"frames_per_second": frames / seconds} if planned is last and not borrowed else {}
            )
            for logger in module.loggers if planned.final and curve | rate else ():
                logger.log_metrics(
                    {f"train/{planned.step.key}/{k}": v for k, v in (curve | rate).items()},
                    planned.tick,
                )
        name, totals = last.step.key if last.final else "validation", module.progress.seconds
        totals[name] = totals.get(name, 0) + seconds
        self.unread.clear()
        return curves[-1]


class Checkpointer(L.Callback):
    """Keeps one checkpoint, from the end of the last stage or at most so many seconds old."""

    def __init__(self, path: Path, seconds: float, fingerprint: str) -> None:
        self.path, self.seconds, self.fingerprint = path, seconds, fingerprint

    def on_train_start(self, trainer: L.Trainer, module: Any) -> None:
        self.saved_at, self.done = time.perf_counter(), module.progress.done

    def on_train_batch_start(self, trainer: L.Trainer, module: Any, *_: Any) -> None:
        """Before a step, and so after the validation of the one before it."""
        if (done := module.progress.done) > self.done:
            old = time.perf_counter() - self.saved_at >= self.seconds
            if module.plan[done - 1].step.ends_stage or trainer.strategy.broadcast(old):
                self.on_train_end(trainer, module)

    def on_train_end(self, trainer: L.Trainer, module: Any) -> None:
        trainer.save_checkpoint(self.path, weights_only=False)
        self.on_train_start(trainer, module)

    def on_save_checkpoint(self, trainer: L.Trainer, module: Any, state: dict[str, Any]) -> None:
        state |= {"fingerprint": self.fingerprint, "done": module.progress.done}


class CheckedIO(TorchCheckpointIO):
    """Lightning's checkpoints, written whole or not at all, and with a checksum."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, **_: Any) -> None:  # type: ignore[override]
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        progress.save(checkpoint, Path(path))


class StageBars(L.Callback):
    """A bar for each stage, where the output is a terminal."""

    bar: tqdm | None = None

    def on_train_batch_end(self, trainer: L.Trainer, module: Any, *_: Any) -> None:
        planned = module.plan[module.progress.done - 1]
        step, title = planned.step, planned.step.key + " (validation pass)" * (not planned.final)
        if self.bar is not None and not step.number:
            self.on_train_end(trainer, module)
        if self.bar is None:
            hidden = None if trainer.is_global_zero else True
            self.bar = tqdm(None, title, step.total, False, initial=step.number, disable=hidden)
        self.bar.update()

    def on_train_end(self, trainer: L.Trainer, module: Any) -> None:
        if self.bar is not None:
            self.bar.close()
        self.bar = None
