"""Finished runs, as their folders tell them."""

import csv
import json
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from spkid_torch.errors import SpkidError
from spkid_torch.files import read_csv

if TYPE_CHECKING:
    from spkid_torch.evaluation.metrics import DetCurve

METRICS, PREDICTIONS = "metrics.json", "predictions.csv"
SCORES, SKIPPED = "scores.npz", "skipped.csv"
CONFUSION_SUFFIX = ".confusion"
"""Ends the name of the one TensorBoard events file that shows speakers' names."""
UNKNOWN = "unknown"
SYNTHETIC = "synthetic voices, which say nothing of accuracy on real speech"


class Prediction(NamedTuple):
    path: str
    speaker: str
    predicted: str
    score: float
    rank: int
    """The true speaker's place, from 1."""


def printable(text: str) -> str:
    """With escapes for a path's bytes that are not UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def flattened(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        if isinstance(value, dict):
            flat |= flattened(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = printable(str(value)) if isinstance(value, list | str) else value
    return flat


def confusions(predictions: Iterable[Prediction]) -> Counter[tuple[str, str]]:
    """How often each speaker was given each name, their own included."""
    return Counter((each.speaker, each.predicted) for each in predictions)


def summary(metrics: Mapping[str, Any]) -> str:
    """A run in one line."""
    model, counts = metrics["settings"]["model"], metrics["counts"]
    size = f" S={model['size']}" if "size" in model else ""
    line = f"{model['name']}{size} D={metrics['settings']['features']['dim']}: "
    if metrics["accuracy"] is None:
        line += f"trained on {counts['speakers']} speakers, with no test clips"
    else:
        low, high = metrics["accuracy_interval"]
        line += (
            f"accuracy {metrics['accuracy']:.1%} (95% interval {low:.1%} to {high:.1%}),"
            f" {counts['correct']} of {counts['test_clips']} clips, {counts['speakers']} speakers"
        )
        line += f", EER {metrics['eer']:.1%}" if metrics.get("eer") is not None else ""
        others = list(metrics.get("conditions", {}).items())[1:]
        line += "".join(f"; {name} {each['accuracy']:.1%}" for name, each in others)
    return f"{line} [{SYNTHETIC}]" if metrics["synthetic"] else line


@dataclass(frozen=True, eq=False)
class Run:
    folder: Path
    metrics: dict[str, Any]
    predictions: list[Prediction]

    @cached_property
    def settings(self) -> dict[str, Any]:
        """By the names that are typed, such as `model.size`. Lists become text."""
        settings = {**flattened(self.metrics["settings"]), "seed": self.metrics["seed"]}
        return settings | ({} if settings.get("split.folds") else {"split.fold": None})

    @property
    def outside(self) -> bool:
        """Whether it is another system's scores, and so has no settings or time."""
        return not self.metrics["settings"]["model"]["stages"]

    def figures(self, condition: str) -> dict[str, Any]:
        """Those under a condition, if it was tested. By default they are the clean clips'."""
        return self.metrics.get("conditions", {}).get(condition, {}) if condition else self.metrics

    @property
    def method(self) -> str:
        augment = self.settings.get("augment")
        return f"{self.settings['model.name']}{f' + {augment}' if augment else ''}"

    @property
    def corpus(self) -> str:
        return str(self.settings.get("data.path") or self.settings["data._target_"].split(".")[-2])

    @property
    def accuracy(self) -> float:
        return float(self.metrics["accuracy"])

    @property
    def seconds(self) -> float | None:
        """The time of the stages but LBG, whose steps one job runs for all that share the cache."""
        stages = set(self.metrics["settings"]["model"]["stages"]) - {"lbg"}
        return None if self.outside else sum(self.metrics["seconds"].get(s, 0.0) for s in stages)

    @cached_property
    def det_curve(self) -> "DetCurve | None":
        """The DET curve of the clean test clips."""
        import numpy as np  # `spkid --help` imports this module.
        import torch

        from spkid_torch.evaluation.metrics import verification

        if not (self.folder / SCORES).exists():
            return None
        with np.load(self.folder / SCORES) as arrays:
            return verification(*(torch.from_numpy(arrays[name]) for name in ("clean", "labels")))


def read_run(folder: Path) -> Run | None:
    """None unless the folder's metrics and predictions are whole."""
    with suppress(OSError, ValueError, KeyError, TypeError, csv.Error):
        rows = read_csv(folder / PREDICTIONS)
        predictions = [Prediction(a, b, c, float(s), int(rank)) for a, b, c, s, rank in rows]
        run = Run(folder, json.loads((folder / METRICS).read_bytes()), predictions)
        if summary(run.metrics) and len(run.predictions) == run.metrics["counts"]["test_clips"]:
            return run
    return None


def read_runs(folder: Path) -> tuple[list[Run], list[Path]]:
    """The tested runs at any depth, and the folders of those that failed or tested nothing."""
    runs, others = [], []
    for place in sorted({file.parent for n in (METRICS, "train.log") for file in folder.rglob(n)}):
        if (run := read_run(place)) and run.predictions:
            runs.append(run)
        else:
            others.append(place)
    if not runs:
        raise SpkidError(f"{folder}: holds no finished run with test clips; give a sweep's folder")
    return runs, others
