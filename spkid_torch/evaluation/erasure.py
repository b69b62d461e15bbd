"""Taking removed speakers' names out of the files that a run left beside its model."""

import re
from collections.abc import Collection
from pathlib import Path

from spkid_torch.evaluation.runs import PREDICTIONS, Prediction
from spkid_torch.files import atomic, read_csv, write_csv

_REMOVED = "(removed)"


def erase(model: Path, names: Collection[str]) -> None:
    """Scores and ranks stay, so the run's figures can still be traced."""
    folder = model.parent
    if not names or model.name != "model.safetensors" or not (folder / PREDICTIONS).exists():
        return
    rows = [
        [_REMOVED if own in names else path]
        + [_REMOVED if name in names else name for name in (own, predicted)]
        + [float(score), int(rank)]
        for path, own, predicted, score, rank in read_csv(folder / PREDICTIONS)
    ]
    write_csv(folder / PREDICTIONS, Prediction._fields, rows)
    named = re.compile(rf"(?<![^\W_])({'|'.join(map(re.escape, names))})(?![^\W_])")
    if (log := folder / "train.log").exists():
        lines = log.read_text(encoding="utf-8", errors="replace").splitlines(keepends=True)
        with atomic(log, "w") as file:
            file.writelines(line for line in lines if not named.search(line))
    for figure in folder.glob("events.out.tfevents.*.confusion"):
        figure.unlink()
