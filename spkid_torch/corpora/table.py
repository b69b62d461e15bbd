"""CSV files of clips as people save them, which have the columns `path` and `speaker`."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from spkid_torch.corpora import listing
from spkid_torch.errors import CorpusError


class Table(NamedTuple):
    header: list[str]
    rows: dict[str, list[str]]
    """Each row that holds anything, as long as the header, under the words that locate it."""
    delimiter: str


def read(file: Path) -> Table:
    lines = listing.read_text(file).split("\n")
    first, delimiter = _find_header(file, lines)
    (_, header), *records = _records(file, lines, first, delimiter)
    columns, rows = list(map(column, header)), {}
    for where, cells in records:
        if not any(cells) or list(map(column, cells)) == columns:
            continue
        if any("\n" in cell and cell.count(delimiter) >= len(header) - 1 for cell in cells):
            raise CorpusError(f"{where}: a quote runs on over the next rows; close or remove it")
        if any(cells[len(header) :]):
            raise CorpusError(
                f"{where}: has more cells than the header; put quotes round text with {delimiter!r}"
            )
        rows[where] = (cells + [""] * len(header))[: len(header)]
    if not rows:
        raise CorpusError(f"{file}: lists no clips; add a row for each below the header")
    return Table(header, rows, delimiter)


def _reader(lines: list[str], delimiter: str) -> Iterator[list[str]]:
    ended = (f"{line}\n" for line in lines)
    return csv.reader(ended, delimiter=delimiter, skipinitialspace=True)


def column(cell: str) -> str:
    """The column that a header cell means: `Start time (s)` is `start`."""
    return re.sub(
        r"([ _]?time)?([ _](s|sec|seconds)| ?\((s|sec|seconds)\))?$", "", cell.strip().lower()
    )


def _find_header(file: Path, lines: list[str]) -> tuple[int, str]:
    """The header's line, below any title, and the delimiter that it uses."""
    for number, line in enumerate(lines[:50]):
        for delimiter in ",;\t|":
            if {"path", "speaker"} <= set(map(column, next(_reader([line[:9999]], delimiter)))):
                return number, delimiter
    raise CorpusError(
        f"{file}: has no header with the columns path and speaker; "
        f"begin it with the line path,speaker (it begins with {lines[0][:60]!r})"
    )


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
