"""Taking removed speakers' names out of the files that a run left beside its model."""

import re
from collections.abc import Collection
from pathlib import Path

from spkid_torch.files import atomic, read_csv, write_csv
from spkid_torch.report.runs import CONFUSION_SUFFIX, PREDICTIONS, SKIPPED, Prediction

_REMOVED = "(removed)"


def erase(model: Path, names: Collection[str]) -> None:
    """Scores and ranks stay, so the run's figures can still be traced."""
    folder = model.parent
    if not names or model.name != "model.safetensors":
        return
    named = re.compile(rf"(?<![^\W_])({'|'.join(map(re.escape, names))})(?![^\W_])")
    if (folder / PREDICTIONS).exists():
        rows = read_csv(folder / PREDICTIONS)
        for number, row in enumerate(rows):
            row[0] = f"{_REMOVED} {number}" if row[1] in names else row[0]
            row[1:3] = (_REMOVED if name in names else name for name in row[1:3])
        write_csv(
            folder / PREDICTIONS, Prediction._fields, [[*r[:3], float(r[3]), r[4]] for r in rows]
        )
        for figure in [
            *folder.glob(f"events.out.*{CONFUSION_SUFFIX}"),
            folder / "report.html",
            *folder.glob("report/most-confused*"),
        ]:
            figure.unlink(missing_ok=True)
    for log in filter(Path.exists, (folder / "train.log", folder / SKIPPED)):
        lines = log.read_text(encoding="utf-8", errors="replace").splitlines(keepends=True)
        with atomic(log, "w") as file:
            file.writelines(line for line in lines if not named.search(line))
