"""Finished runs, as their folders tell them."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from spkid_torch.errors import SpkidError
from spkid_torch.files import read_csv

METRICS, PREDICTIONS = "metrics.json", "predictions.csv"
UNKNOWN = "unknown"
SYNTHETIC = "synthetic voices, which say nothing of accuracy on real speech"


class Prediction(NamedTuple):
    path: str
    speaker: str
    predicted: str
    score: float
    rank: int
    """The true speaker's place, from 1."""


def confusions(predictions: Iterable[Prediction]) -> Counter[tuple[str, str]]:
    """How often each speaker was given each name, their own included."""
    return Counter((each.speaker, each.predicted) for each in predictions)


def summary(metrics: Mapping[str, Any]) -> str:
    """A run in one line."""
    model, counts = metrics["settings"]["model"], metrics["counts"]
    line = f"{model['name']} S={model.get('size')} D={metrics['settings']['features']['dim']}: "
    if metrics["accuracy"] is None:
        line += f"trained on {counts['speakers']} speakers, with no test clips"
    else:
        low, high = metrics["accuracy_interval"]
        line += (
            f"accuracy {metrics['accuracy']:.1%} (95% interval {low:.1%} to {high:.1%}),"
            f" {counts['correct']} of {counts['test_clips']} clips, {counts['speakers']} speakers"
        )
    return f"{line} [{SYNTHETIC}]" if metrics["synthetic"] else line


@dataclass(frozen=True, eq=False)
class Run:
    folder: Path
    metrics: dict[str, Any]

    @cached_property
    def settings(self) -> dict[str, Any]:
        """By the names that are typed, such as `model.size`. Lists become text."""
        flat = {
            f"{group}.{name}": str(value) if isinstance(value, list) else value
            for group, values in self.metrics["settings"].items()
            for name, value in values.items()
        }
        return {**flat, "seed": self.metrics["seed"]}

    @property
    def method(self) -> str:
        return str(self.settings["model.name"])

    @property
    def corpus(self) -> str:
        return str(self.settings["data.path"] or "synthetic")

    @property
    def accuracy(self) -> float:
        return float(self.metrics["accuracy"])

    @property
    def seconds(self) -> float:
        """The time of the stages, without features, rehearsal and test."""
        stages = set(self.metrics["settings"]["model"]["stages"])
        return sum(self.metrics["seconds"].get(stage, 0.0) for stage in stages)

    @cached_property
    def predictions(self) -> list[Prediction]:
        rows = read_csv(self.folder / PREDICTIONS)
        return [Prediction(a, b, c, float(score), int(rank)) for a, b, c, score, rank in rows]


def read_runs(folder: Path) -> tuple[list[Run], list[Path]]:
    """The tested runs at any depth, and the folders of those that failed or tested nothing."""
    runs, others = [], []
    for place in sorted({file.parent for n in (METRICS, "train.log") for file in folder.rglob(n)}):
        try:
            run = Run(place, json.loads((place / METRICS).read_bytes()))
            if run.predictions and run.method:
                runs.append(run)
                continue
        except (OSError, ValueError, KeyError):
            pass
        others.append(place)
    if not runs:
        raise SpkidError(f"{folder}: holds no finished run with test clips; give a sweep's folder")
    return runs, others
