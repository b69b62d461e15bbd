"""Writing files so that a crash or a full disk leaves the earlier file or none."""

import csv
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from spkid_torch.errors import SpkidError, explained

_FORMULA = "=", "+", "-", "@", "\t", "\r"


def cache_folder() -> Path:
    """The default of `spkid-train`'s `cache`."""
    return Path(os.path.expanduser(os.environ.get("SPKID_CACHE") or "~/.cache/spkid_torch"))  # noqa: PTH111


@contextmanager
def atomic(path: str | os.PathLike[str], mode: str = "wb") -> Iterator[IO[Any]]:
    """Open a file that takes the place of `path` only once it is whole and on the disk."""
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    text: dict[str, Any] = (
        {} if "b" in mode else {"encoding": "utf-8", "errors": "backslashreplace", "newline": ""}
    )
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open(mode, **text) as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise SpkidError(f"{path}: cannot be written: {error.strerror or error}") from error


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for others who are changing this file. The lock ends with its process."""
    from filelock import FileLock  # Slow to import, and readers need none.

    target = path.resolve()
    with explained(), FileLock(target.with_name(f".{target.name}.lock")):
        yield


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table. Text that a spreadsheet would run as a formula gets a leading `'`."""

    def inert(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA) else cell

    with atomic(path, "w") as file:
        csv.writer(file).writerows([inert(cell) for cell in row] for row in (header, *rows))


def read_csv(path: Path) -> list[list[str]]:
    """The rows that were given to `write_csv`, as text."""
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.reader(file))[1:]
    return [[c[1:] if c[:1] == "'" and c.startswith(_FORMULA, 1) else c for c in r] for r in rows]


def write_json(path: Path, value: object) -> None:
    with atomic(path, "w") as file:
        file.write(json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
