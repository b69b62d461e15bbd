"""Another system's scores, as a run that a report can compare."""

import csv
from pathlib import Path

import torch

from spkid_torch.corpora.listing import read_text
from spkid_torch.errors import CorpusError
from spkid_torch.evaluation.metrics import ranks, verification, wilson_interval
from spkid_torch.report.runs import Prediction, Run


def outside_run(name: str, path: Path, runs: list[Run]) -> Run:
    """From a CSV file as `evaluate --scores` writes it: path, speaker, and a column a speaker."""
    header, *rows = [*filter(any, csv.reader(read_text(path).splitlines()))] or [[]]
    names, rows = header[2:], [row for row in rows if row[1:2] != [""]]  # Without strangers.
    try:
        scores = torch.tensor([list(map(float, row[2:])) for row in rows]).view(
            len(rows), len(names)
        )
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
    like, right = known[predictions[0].path][0], sum(each.rank == 1 for each in predictions)
    tradeoff = verification(scores, labels)
    metrics = like.metrics | {
        "accuracy": right / len(rows),
        "accuracy_interval": wilson_interval(right, len(rows)),
        "eer": tradeoff and tradeoff.equal_error_rate(),
        "min_dcf": tradeoff and tradeoff.least_cost(),
        "validation_accuracy": None,
        "choices": {},
        "conditions": {},
        "counts": {"test_clips": len(rows)},
        "settings": {
            **like.metrics["settings"],
            "model": {"name": name, "stages": []},
            "features": {},
        },
    }
    run = Run(path, metrics)
    vars(run).update(
        tradeoff=tradeoff, predictions=[p._replace(path=known[p.path][1]) for p in predictions]
    )
    return run
