"""A CSV list of clips: `path` and `speaker`, and optionally `session`, `split`, `start`, `end`."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from spkid_torch.audio.clips import Clip, Location, Split, as_path
from spkid_torch.corpora import listing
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

Row = dict[str, str]


def read(path: Location) -> list[Clip]:
    """List the rows' clips. Their paths are relative to the list."""
    file = as_path(path)
    lines = listing.read_text(file).split("\n")
    header_line, delimiter = _find_header(file, lines)
    rows = dict(_rows(file, lines, header_line, delimiter))
    if not rows:
        raise CorpusError(f"{file}: lists no clips; add a row for each below the header")
    _use_decimal_points(rows, delimiter)
    return [_clip(file.parent, row, where) for where, row in rows.items()]


def _reader(lines: list[str], delimiter: str) -> Iterator[list[str]]:
    ended = (f"{line}\n" for line in lines)
    return csv.reader(ended, delimiter=delimiter, skipinitialspace=True)


def _column(cell: str) -> str:
    """The column that a header cell means: `Start time (s)` is `start`."""
    return re.sub(
        r"([ _]?time)?([ _](s|sec|seconds)| ?\((s|sec|seconds)\))?$", "", cell.strip().lower()
    )


def _find_header(file: Path, lines: list[str]) -> tuple[int, str]:
    """The header's line, below any title, and the delimiter that it uses."""
    for number, line in enumerate(lines[:50]):
        for delimiter in ",;\t|":
            if {"path", "speaker"} <= set(map(_column, next(_reader([line[:9999]], delimiter)))):
                return number, delimiter
    raise CorpusError(
        f"{file}: has no header with the columns path and speaker; "
        f"begin it with the line path,speaker (it begins with {lines[0][:60]!r})"
    )


def _rows(file: Path, lines: list[str], first: int, delimiter: str) -> Iterator[tuple[str, Row]]:
    """Yield each row that holds anything, after the words that locate it."""
    header, *records = _records(file, lines, first, delimiter)
    columns = [_column(cell) for cell in header[1]]
    for column in _COLUMNS:
        if columns.count(column) > 1:
            raise CorpusError(f"{file}: has two columns named {column}; rename or remove one")
    for where, cells in records:
        if not any(cells) or [_column(cell) for cell in cells] == columns:
            continue
        if any("\n" in cell and cell.count(delimiter) >= len(columns) - 1 for cell in cells):
            raise CorpusError(f"{where}: a quote runs on over the next rows; close or remove it")
        if any(cells[len(columns) :]):
            raise CorpusError(
                f"{where}: has more cells than the header; put quotes round text with {delimiter!r}"
            )
        yield where, dict.fromkeys(_COLUMNS, "") | dict(zip(columns, cells, strict=False))


def _records(
    file: Path, lines: list[str], first: int, delimiter: str
) -> Iterator[tuple[str, list[str]]]:
    number = first + 1
    try:
        for cells in _reader(lines[first:], delimiter):
            yield f"{file}, line {number}", [cell.strip() for cell in cells]
            number += 1 + sum(cell.count("\n") for cell in cells)
    except csv.Error as error:
        raise CorpusError(f"{file}, line {number}: {error}; check its quotes") from error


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
