"""The files of a run's folder. `metrics.json` is written last, and so marks a finished run."""

import platform
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from omegaconf import OmegaConf

from spkid_torch import kernels, storage
from spkid_torch.audio.conditions import Condition
from spkid_torch.corpora.listing import as_list
from spkid_torch.errors import ModelFileError, SpkidError
from spkid_torch.files import atomic, write_csv, write_json
from spkid_torch.report.runs import METRICS, PREDICTIONS, SCORES, Prediction, read_run
from spkid_torch.training.corpus import Corpus
from spkid_torch.training.testing import measured

MODEL = "model.safetensors"

_PACKAGES = "spkid_torch", "torch", "torchaudio", "lightning", "hydra-core", "numba"
_SETTINGS = ["model", "features", "data", "split", "conditions", "callbacks"]
_SETTINGS += ["held_out", "background", "channel", "shortest", "skip_bad"]


def finished(folder: Path, fingerprint: str) -> dict[str, Any] | None:
    """The metrics of this very run, if the folder has all its results."""
    run = read_run(folder)
    if run and run.metrics.get("fingerprint") == fingerprint and _earlier(folder / MODEL):
        return run.metrics
    return None


def _earlier(model: Path) -> storage.Stored | None:
    """A damaged model is not replaced unasked, since speakers may have been enrolled into it."""
    try:
        return storage.load(model) if model.exists() else None
    except ModelFileError as error:
        raise ModelFileError(f"{error}, or delete it to train it again") from error


def _refuse_to_lose(model: Path) -> None:
    if (earlier := _earlier(model)) and not earlier.from_run:
        raise SpkidError(
            f"{model}: was enrolled into or changed, and this run would replace it;"
            " move it, or give another hydra.run.dir"
        )


def begin(folder: Path, config: Mapping[str, Any]) -> None:
    """An earlier model stays until the new one is whole, but its results and curves go."""
    _refuse_to_lose(folder / MODEL)
    for file in [folder / METRICS, folder / PREDICTIONS, *folder.glob("events.out.tfevents.*")]:
        file.unlink(missing_ok=True)
    with atomic(folder / "config.yaml", "w") as text:
        text.write(OmegaConf.to_yaml(dict(config)))


def finish(
    folder: Path,
    config: Mapping[str, Any],
    corpus: Corpus,
    stored: storage.Stored,
    facts: dict[str, Any],
    loggers: Sequence[Any],
    conditions: Sequence[Condition],
) -> dict[str, Any]:
    """Save the model, test it and report."""
    from spkid_torch.training import board  # Lightning is slow to import.

    _refuse_to_lose(folder / MODEL)
    storage.save(replace(stored, from_run=True), folder / MODEL)
    began = time.perf_counter()
    clean = measured(corpus, stored)
    others = {each.name: measured(corpus, stored, each) for each in conditions}
    facts["seconds"]["test"] = time.perf_counter() - began
    tested_on = kernels.resolved(config["backend"], corpus.extractor.front_end.device)
    facts["backend"] = ", then ".join(dict.fromkeys([*facts["backend"], tested_on]))
    predictions, every = clean.predictions, {"clean": clean} | others
    write_csv(folder / PREDICTIONS, Prediction._fields, predictions)
    with atomic(folder / SCORES) as file:
        arrays: dict[str, Any] = {name: each.scores.numpy() for name, each in every.items()}
        np.savez(file, labels=clean.labels.numpy(), **arrays)
    right, total = sum(each.rank == 1 for each in predictions), len(predictions)
    metrics = {
        **clean.figures,
        "conditions": {name: each.figures for name, each in every.items()},
        "synthetic": stored.synthetic,
        "counts": {
            "speakers": len(corpus.names),
            "train_clips": len(corpus.training),
            "train_frames": len(corpus.speech.frames.values),
            "test_clips": total,
            "correct": right,
        },
        **facts,
        "seed": config["seed"],
        "threads": torch.get_num_threads(),
        "versions": {"python": platform.python_version(), **{p: version(p) for p in _PACKAGES}},
        "settings": {
            **{key: config[key] for key in _SETTINGS},
            "augment": "+".join(as_list(config["augment"])),
            "features": stored.front_end.summary() | config["features"],
        },
    }
    board.publish(loggers, metrics, predictions)
    write_json(folder / METRICS, metrics)
    return metrics
