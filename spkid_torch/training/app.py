"""`spkid-train`, the Hydra app."""

import argparse
import gc
import hashlib
import json
import logging
import os
import re
import sys
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from spkid_torch.errors import SpkidError, explained, require
from spkid_torch.report.runs import summary
from spkid_torch.training import overrides, process

log = logging.getLogger(__name__)

_SYMBOLS = {"model.size": "S", "features.dim": "D", "model.alpha": "alpha", "model.eta": "eta"}
_NOT_IN_NAME = "hydra", "cache", "checkpoint_seconds"


def _folder_name(words: list[str], identity: object) -> str:
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    return re.sub(r"[^\w.-]", "_", "-".join([*words, digest[:8]]))


def run_name(*, _root_: DictConfig) -> str:
    """The same config names the same folder, so that a repeated command resumes or skips."""
    config = cast(dict[str, Any], OmegaConf.to_container(_root_))
    values = {symbol: OmegaConf.select(_root_, key) for key, symbol in _SYMBOLS.items()}
    words = [f"{symbol}{value}" for symbol, value in values.items() if value is not None]
    identity = {key: value for key, value in config.items() if key not in _NOT_IN_NAME}
    reader = str(config["data"].get("_target_")).split(".")[-2:][0]
    corpus = Path(str(config["data"].get("path") or reader)).stem[:24]
    words += [corpus, f"seed{config.get('seed')}"]
    if config["split"].get("folds"):
        words.append(f"fold{config['split'].get('fold')}")
    return _folder_name([str(_root_.model.name), *words], identity)


def sweep_name(*, _root_: DictConfig) -> str:
    """Kept in the config's cache, which Hydra hands to the jobs: they see only their overrides."""
    experiment = OmegaConf.select(_root_, "hydra.runtime.choices.experiment")
    name = _folder_name([experiment or "sweep"], sorted(_root_.hydra.overrides.task))
    return str(OmegaConf.get_cache(_root_)["sweep_name"].setdefault((), name))


OmegaConf.register_new_resolver("run_name", run_name, replace=True)
OmegaConf.register_new_resolver("sweep_name", sweep_name, replace=True)


def train(config: DictConfig) -> float | None:
    """Gives the accuracy on validation speech, for a sweeper to maximise."""
    process.prepare()
    from spkid_torch.corpora import memo  # torch is slow to import.
    from spkid_torch.training.job import Job

    hydra_config = HydraConfig.get()
    folder = Path(hydra_config.runtime.output_dir)
    sweeping = hydra_config.mode == RunMode.MULTIRUN
    try:
        with explained(), memo.keeping_audio(sweeping):
            job = Job(overrides.resolved(config))
            require(
                job.options.validate or not (sweeping and "direction" in hydra_config.sweeper),
                "validate=false: leaves no validation accuracy to maximise; leave it true",
            )
            metrics = job.run(folder)
    except SpkidError as error:
        if not sweeping:
            sys.exit(f"Error: {error}")
        log.error("%s", error)
        raise SpkidError(f"a job of the sweep failed; see {folder / 'train.log'}") from error
    gc.collect()
    gc.freeze()  # What is left is libraries, which later collections then pass over.
    if metrics:
        print(f"{summary(metrics)}\n  {folder / 'model.safetensors'}", flush=True)
    return metrics.get("validation_accuracy")


def main() -> None:
    process.prepare()
    sys.argv[1:] = map(overrides.as_meant, sys.argv[1:])
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then passes errors on rather than printing them.
    # Hydra 1.3 has a lazy object for one help text, which argparse's check refuses.
    argparse.ArgumentParser._check_help = lambda *_: None  # type: ignore[attr-defined]
    app = hydra.main("pkg://spkid_torch.conf", "config", version_base="1.3")(train)
    try:
        app()
    except OverrideParseException as error:
        sys.exit(f"Error: {error.override}: cannot be parsed; write KEY=VALUE or \"KEY='VALUE'\"")
    except (SpkidError, OSError, HydraException, OmegaConfBaseException) as error:
        sys.exit(f"Error: {_one_line(error)}")
    except ValueError as error:
        if "No trials are completed" not in str(error):  # Optuna's words.
            raise
        sys.exit("Error: every trial failed, for the reasons above")
    except (KeyboardInterrupt, SystemExit) as stop:  # Lightning turns the one into the other.
        if KeyboardInterrupt not in (type(stop), type(stop.__context__)):
            raise
        sys.exit(130)


def _one_line(error: Exception) -> str:
    """Hydra's message without its search path, links and internals."""
    whole = str(error) or str(error.__cause__)
    text = re.split(r"\n\s*(?:Config search path|See https|full_key)", whole)[0]
    if unknown := re.match(r"Could not override '(\w+\.[\w.]+)'", text):
        return f"{unknown[1]}: no such setting here; check its spelling, and that each model has it"
    return " ".join(re.sub(r"(?<![.:\n])\n(?!\t)", ". ", text.strip()).split())
