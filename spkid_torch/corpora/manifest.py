"""A CSV list of clips: `path` and `speaker`, and optionally `session`, `split`, `start`, `end`."""

import re
from pathlib import Path

from spkid_torch.audio.clips import Clip, Location, Split, as_path
from spkid_torch.corpora import listing, table
from spkid_torch.errors import CorpusError

_COLUMNS = ("path", "speaker", "session", "split", "start", "end")
_SPLITS: dict[str, Split | None] = {
    "": None,
    "train": "train",
    "training": "train",
    "test": "test",
    "testing": "test",
}
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")

type Row = dict[str, str]


def read(path: Location) -> list[Clip]:
    """List the rows' clips. Their paths are relative to the list."""
    file = as_path(path)
    header, cells, delimiter = table.read(file)
    columns, blank = list(map(table.column, header)), dict.fromkeys(_COLUMNS, "")
    for column in _COLUMNS:
        if columns.count(column) > 1:
            raise CorpusError(f"{file}: has two columns named {column}; rename or remove one")
    rows = {where: blank | dict(zip(columns, row, strict=True)) for where, row in cells.items()}
    _use_decimal_points(rows, delimiter)
    return [_clip(file.parent, row, where) for where, row in rows.items()]


def _use_decimal_points(rows: dict[str, Row], delimiter: str) -> None:
    """Rewrite decimal commas, unless a mark could as well group thousands."""
    cells = [(where, row, key) for where, row in rows.items() for key in ("start", "end")]
    plain = [row[key] for _, row, key in cells if not _THOUSANDS.fullmatch(row[key])]
    decimal = {mark for mark in ".," if any(mark in text for text in plain)}
    if not decimal:
        commas = delimiter == ";" and any("," in row[key] for _, row, key in cells)
        decimal = {"," if commas else "."}
    for where, row, key in cells:
        if _THOUSANDS.fullmatch(row[key]) and row[key][-4] not in decimal:
            raise CorpusError(
                f"{where}: {row[key]} may be a fraction or thousands; write times as 1234.5"
            )
        if "." not in row[key]:
            row[key] = row[key].replace(",", ".")


def _clip(folder: Path, row: Row, where: str) -> Clip:
    for column in "path", "speaker":
        if not row[column]:
            raise CorpusError(f"{where}: has no {column}; fill it in or remove the row")
    if row["split"].lower() not in _SPLITS:
        raise CorpusError(f"{where}: the split is {row['split']!r}; write train or test")
    path = listing.listed_path(folder, row["path"])
    listing.check_encoding(path, row["path"], where)
    return Clip(
        path,
        listing.as_speaker(row["speaker"], where),
        listing.as_name(row["session"]) or None,
        _SPLITS[row["split"].lower()],
        *listing.times(row["start"], row["end"], where),
    )
