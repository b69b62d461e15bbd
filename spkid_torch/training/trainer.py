"""Setting up Lightning's trainer."""

import atexit
import logging
import multiprocessing
import os
import re
import signal
import warnings
from collections.abc import Mapping
from typing import Any

import lightning as L
import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import SLURMEnvironment, TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch.multiprocessing import ProcessRaisedException

from spkid_torch.errors import SettingError, SpkidError, require
from spkid_torch.training.callbacks import Recorder, StageBars

# At import, because each spawned rank imports this module for its strategy.
logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
logging.getLogger("lightning.fabric").setLevel(logging.WARNING)
logging.getLogger("torch.multiprocessing.spawn").setLevel(logging.ERROR)
warnings.filterwarnings("ignore", category=PossibleUserWarning)
warnings.filterwarnings("ignore", ".*will run with no optimizer")
warnings.filterwarnings("ignore", ".*across ranks is zero")  # A run resumed after its last step.
warnings.filterwarnings("ignore", ".*LeafSpec.*is deprecated")


class SharedKernels(DDPStrategy):
    """DDP's processes without its gradients: the kernels reduce their own results."""

    def configure_ddp(self) -> None:
        pass

    def setup_distributed(self) -> None:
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
    settings: Mapping[str, Any], logger: Logger, checkpoint_seconds: float
) -> L.Trainer:
    """`settings` is the `trainer` config."""
    options = dict(settings)
    bars = [StageBars()] if options.pop("enable_progress_bar") else []
    if options["devices"] == "auto":
        options["devices"] = torch.cuda.device_count() if options["accelerator"] == "cuda" else 1
    alone = options["num_nodes"] == 1 and options["devices"] == 1
    launched = SLURMEnvironment.detect() or TorchElasticEnvironment.detect()
    if not (alone or launched):  # Ranks take on our start method, and do not know joblib's.
        multiprocessing.set_start_method("spawn", force=True)
    # Lightning's default would run the command again for each rank, and with it a whole sweep.
    strategy = "auto" if alone else SharedKernels(start_method="popen" if launched else "spawn")
    try:
        trainer = L.Trainer(
            strategy=strategy,
            logger=logger,
            callbacks=[Recorder(checkpoint_seconds), *bars],
            max_epochs=1,
            log_every_n_steps=1,
            use_distributed_sampler=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            default_root_dir=os.devnull,  # Under Slurm it would load any hpc_ckpt_N.ckpt here.
            **options,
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


def fit(trainer: L.Trainer, module: L.LightningModule) -> None:
    try:
        trainer.fit(module)
    except SIGTERMException:  # Lightning would exit with 0, as if the run had finished.
        raise SystemExit(128 + signal.SIGTERM) from None
    except ProcessRaisedException as error:  # A spawned rank's error comes as its traceback's text.
        if ours := re.search(r"^spkid_torch\.errors\.\w+: (.*)", str(error), re.M | re.S):
            raise SpkidError(ours[1].strip()) from error
        raise
