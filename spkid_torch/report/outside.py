"""Another system's scores, as a run that a report can compare."""

import csv
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from spkid_torch.corpora.listing import read_text
from spkid_torch.errors import CorpusError
from spkid_torch.evaluation.metrics import DetCurve, closed_set_figures, ranks, verification
from spkid_torch.report.runs import Prediction, Run


@dataclass(frozen=True, eq=False)
class _Outside(Run):
    """It has no folder to read its scores from."""

    curve: DetCurve | None

    @cached_property
    def det_curve(self) -> DetCurve | None:
        return self.curve


def outside_run(name: str, path: Path, runs: list[Run]) -> Run:
    """From a CSV file as `evaluate --scores` writes it: path, speaker, and a column a speaker."""
    header, *rows = [*filter(any, csv.reader(read_text(path).splitlines()))] or [[]]
    names, rows = header[2:], [row for row in rows if row[1:2] != [""]]  # Without strangers.
    try:
        numbers = [list(map(float, row[2:])) for row in rows]
        scores = torch.tensor(numbers).view(len(rows), len(names))
        labels = torch.tensor([names.index(row[1]) for row in rows])
        if not rows or scores.isnan().any():
            raise ValueError("it has no scores, or NaN")
    except (ValueError, RuntimeError) as error:
        rule = "give the columns path, speaker and one of scores for each speaker"
        raise CorpusError(f"{path}: {rule} ({error})") from error
    found = zip(rows, *(x.tolist() for x in (*scores.max(1), ranks(scores, labels))), strict=True)
    predictions = [
        Prediction(str(Path(r[0]).resolve()), r[1], names[b], s, rank) for r, s, b, rank in found
    ]
    known = {str(Path(e.path).resolve()): (run, e.path) for run in runs for e in run.predictions}
    if missing := [each.path for each in predictions if each.path not in known]:
        raise CorpusError(
            f"{path}: {missing[0]} is no run's test clip; give predictions.csv's paths"
        )
    like = known[predictions[0].path][0].metrics
    settings = {**like["settings"], "model": {"name": name, "stages": []}, "features": {}}
    metrics = like | closed_set_figures(scores, labels)
    metrics |= {"validation_accuracy": None, "choices": {}, "conditions": {}}
    metrics |= {"counts": {"test_clips": len(rows)}, "settings": settings}
    predictions = [each._replace(path=known[each.path][1]) for each in predictions]
    return _Outside(path, metrics, predictions, verification(scores, labels))
