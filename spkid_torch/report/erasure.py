"""Taking speakers' former names out of the files that a run left beside its model."""

import re
from collections.abc import Mapping
from pathlib import Path

from spkid_torch.files import atomic, read_csv, write_csv
from spkid_torch.report.runs import CONFUSION_SUFFIX, PREDICTIONS, SKIPPED, Prediction

_REMOVED = "(removed)"


def erase(model: Path, names: Mapping[str, str | None]) -> None:
    """`names` gives each one's new name, or None. Scores and ranks stay, for the run's figures."""
    folder = model.parent
    if not names or model.name != "model.safetensors":
        return
    named = re.compile(rf"(?<![^\W_])({'|'.join(map(re.escape, names))})(?![^\W_])")
    if (folder / PREDICTIONS).exists():
        rows = read_csv(folder / PREDICTIONS)
        for number, row in enumerate(rows):
            row[0] = f"{_REMOVED} {number}" if names.get(row[1], "") is None else row[0]
            row[1:3] = (names.get(name, name) or _REMOVED for name in row[1:3])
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
