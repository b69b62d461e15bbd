"""Setting up Lightning's trainer."""

import atexit
import logging
import multiprocessing
import os
import re
import signal
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import lightning as L
import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch.callbacks import Checkpoint, ModelSummary, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import SLURMEnvironment, TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch.multiprocessing import ProcessRaisedException

from spkid_torch.errors import SettingError, SpkidError, require
from spkid_torch.training.callbacks import CheckedIO, StageBars

_CHATTY = "lightning.pytorch", "lightning.fabric", "torch.multiprocessing.spawn"


@contextmanager
def quiet() -> Iterator[None]:
    """Without Lightning's advice, which is about a trainer that the user did not make."""
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", category=PossibleUserWarning)
        warnings.filterwarnings("ignore", ".*LeafSpec.*is deprecated")
        for logger in map(logging.getLogger, _CHATTY):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.ERROR)
        yield


class SharedKernels(DDPStrategy):
    """DDP's processes without its gradients: the kernels reduce their own results."""

    def configure_ddp(self) -> None:
        pass

    def setup_distributed(self) -> None:
        self.muted = ExitStack()
        self.muted.enter_context(quiet())  # For the life of the rank's process.
        super().setup_distributed()
        atexit.register(_leave_the_group)

    def on_train_start(self) -> None:
        # Lightning's handler broadcasts, which hangs if another rank is waiting in a kernel's sum.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _leave_the_group() -> None:
    """A Gloo thread that frees a tensor while Python shuts down aborts the process."""
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


def trainer_for(
    accelerator: str,
    devices: int | str | list[int],
    num_nodes: int = 1,
    enable_progress_bar: bool = True,
    loggers: Sequence[Logger] = (),
    callbacks: Sequence[L.Callback] = (),
) -> L.Trainer:
    """A trainer that does nothing unasked. The first four are the `trainer` config."""

    def asked(kind: type) -> bool:
        return any(isinstance(each, kind) for each in callbacks)

    bars = [StageBars()] if enable_progress_bar and not asked(ProgressBar) else []
    if devices == "auto":
        devices = torch.cuda.device_count() if accelerator == "cuda" else 1
    alone = num_nodes == 1 and (devices == 1 or (isinstance(devices, list) and len(devices) == 1))
    launched = SLURMEnvironment.detect() or TorchElasticEnvironment.detect()
    if not (alone or launched):  # Ranks take on our start method, and do not know joblib's.
        multiprocessing.set_start_method("spawn", force=True)
    # Lightning's default would run the command again for each rank, and with it a whole sweep.
    strategy = "auto" if alone else SharedKernels(start_method="popen" if launched else "spawn")
    try:
        trainer = L.Trainer(
            accelerator=accelerator,
            devices=devices,
            num_nodes=num_nodes,
            strategy=strategy,
            logger=list(loggers) or False,
            callbacks=[*callbacks, *bars],
            plugins=[CheckedIO()],
            max_epochs=-1,
            num_sanity_val_steps=0,
            enable_checkpointing=asked(Checkpoint),
            enable_progress_bar=asked(ProgressBar),
            enable_model_summary=asked(ModelSummary),
            default_root_dir=os.devnull,  # Under Slurm it would load any hpc_ckpt_N.ckpt here.
        )
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise SettingError(f"trainer: {' '.join(str(error).split())}") from error
    kind = trainer.strategy.root_device.type
    require(kind in ("cpu", "cuda"), f"trainer.accelerator={kind}: choose cpu or cuda")
    wanted = trainer.num_devices * trainer.num_nodes
    require(
        trainer.world_size == wanted,
        f"trainer.devices={trainer.num_devices} needs {wanted} processes, and"
        f" {trainer.world_size} were launched; give Slurm --ntasks-per-node={trainer.num_devices}",
    )
    return trainer


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except SIGTERMException:  # Lightning would exit with 0, as if the run had finished.
        raise SystemExit(128 + signal.SIGTERM) from None
    except ProcessRaisedException as error:  # A spawned rank's error comes as its traceback's text.
        if ours := re.search(r"^spkid_torch\.errors\.\w+: (.*)", str(error), re.M | re.S):
            raise SpkidError(ours[1].strip()) from error
        raise
