"""Another system's scores, as a run that a report can compare."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from spkid_torch.corpora import listing, table
from spkid_torch.errors import CorpusError, abridged, require
from spkid_torch.evaluation.metrics import DetCurve, closed_set_figures, ranks, verification
from spkid_torch.files import as_written
from spkid_torch.report.runs import Prediction, Run


@dataclass(frozen=True, eq=False)
class _Outside(Run):
    """It has no folder to read its scores from."""

    curve: DetCurve | None

    @cached_property
    def det_curve(self) -> DetCurve | None:
        return self.curve


def outside_run(name: str, path: Path, runs: list[Run]) -> Run:
    """From a CSV file as `evaluate --scores` writes it: path, speaker, and a column a speaker.

    It must do all that the runs on its corpus did: every test clip, against every speaker.
    """
    require(all(run.method != name for run in runs), f"{name}: is a method here; rename the system")
    header, rows, _ = table.read(path)
    columns = list(map(table.column, header))
    at_path, at_speaker = columns.index("path"), columns.index("speaker")
    rows = {where: row for where, row in rows.items() if row[at_speaker]}  # Without strangers.
    known = {Path(e.path).resolve(): (run, e) for run in runs for e in run.predictions}
    found = [_known(known, path.parent, row[at_path], where) for where, row in rows.items()]
    require(bool(found), f"{path}: has no clip with a speaker; fill that column in")
    like, clips = found[0][0], [clip for _, clip in found]
    tested = [each for run in runs if run.corpus == like.corpus for each in run.predictions]
    if lacking := sorted({each.path for each in tested} - {clip.path for clip in clips}):
        raise CorpusError(f"{path}: lacks the test clips {abridged(lacking)}; score them too")
    require(len(clips) == len({clip.path for clip in clips}), f"{path}: has a clip twice")

    wanted = {name for each in tested for name in (each.speaker, each.predicted)}
    places = {
        listing.as_name(as_written(title)): at
        for at, title in enumerate(header)
        if title and at not in (at_path, at_speaker)
    }
    if lacking := sorted(wanted - {*places}):
        raise CorpusError(f"{path}: has no column of scores for {abridged(lacking)}; add them")
    speakers = like.metrics["counts"]["speakers"]
    # Other columns are passed over, unless some speakers are in no prediction and may be those.
    names = [each for each in places if each in wanted or len(wanted) < speakers]
    require(len(names) >= speakers, f"{path}: must have scores for all {speakers} speakers")
    scores = torch.tensor([[_score(row[places[n]], at) for n in names] for at, row in rows.items()])
    labels = torch.tensor([names.index(clip.speaker) for clip in clips])
    outcomes = zip(
        clips, *(x.tolist() for x in (*scores.max(1), ranks(scores, labels))), strict=True
    )
    predictions = [Prediction(c.path, c.speaker, names[b], s, rank) for c, s, b, rank in outcomes]
    settings = {"data": like.metrics["settings"]["data"], "model": {"name": name, "stages": []}}
    metrics = closed_set_figures(scores, labels) | {"settings": settings, "seed": None}
    metrics |= {"validation_accuracy": None, "choices": {}, "counts": {"test_clips": len(clips)}}
    metrics["synthetic"] = like.metrics["synthetic"]
    return _Outside(path, metrics, predictions, verification(scores, labels))


def _known(
    known: dict[Path, tuple[Run, Prediction]], folder: Path, text: str, where: str
) -> tuple[Run, Prediction]:
    """A relative path starts in the working folder, as `evaluate` writes it, or beside the file."""
    for start in Path(), folder:
        if found := known.get(listing.listed_path(start, as_written(text)).resolve()):
            return found
    raise CorpusError(f"{where}: {text} is no run's test clip; give predictions.csv's paths")


def _score(text: str, where: str) -> float:
    with suppress(ValueError):
        if math.isfinite(score := float(text.replace(",", "."))):
            return score
    raise CorpusError(f"{where}: {text!r} is no score; give a finite number")
