"""Writing files privately, and so that a crash or a full disk leaves the earlier file or none."""

import csv
import hashlib
import json
import os
import shutil
import sys
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from spkid_torch.errors import SpkidError, explained

_FORMULA = "=", "+", "-", "@", "\t", "\r"


def cache_folder() -> Path:
    """The default of `spkid-train`'s `cache`."""
    return Path(os.path.expanduser(os.environ.get("SPKID_CACHE") or "~/.cache/spkid_torch"))  # noqa: PTH111


def offline() -> bool:
    """Whether `SPKID_OFFLINE` forbids downloads."""
    return os.environ.get("SPKID_OFFLINE", "0") not in ("", "0")


@contextmanager
def atomic(path: str | os.PathLike[str], mode: str = "wb") -> Iterator[IO[Any]]:
    """Open a file that takes the place of `path` only once it is whole and on the disk.

    A new file is private to its owner. One that replaces another has that one's owner and mode.
    """
    target = Path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    text: dict[str, Any] = (
        {} if "b" in mode else {"encoding": "utf-8", "errors": "backslashreplace", "newline": ""}
    )
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.touch(0o600)
        try:
            with _held(draft):
                with draft.open(mode, **text) as file:
                    if target.exists():
                        _copy_access(target, draft)
                    yield file
                    file.flush()
                    os.fsync(file.fileno())
                draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise SpkidError(f"{path}: cannot be written: {error.strerror or error}") from error


def delete_abandoned_drafts(folder: Path) -> None:
    """Delete what killed writers left. A draft is held before its first byte is written."""
    for draft in folder.glob(f".{'[0-9a-f]' * 32}.part"):
        with suppress(OSError):
            if draft.stat().st_size:
                with _held(draft) as alone:
                    if alone:
                        draft.unlink()


@contextmanager
def _held(draft: Path) -> Iterator[bool]:
    """Mark a draft as in use, and tell whether nobody else has. The mark ends with its process."""
    if sys.platform == "win32":  # It refuses to delete an open file, so needs no mark.
        yield True
        return
    import fcntl

    with draft.open("ab") as file:
        alone = False
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            alone = True
        yield alone


def _copy_access(source: Path, target: Path) -> None:
    _copy_owner(source, target)
    shutil.copystat(source, target)  # The mode, and any access control list.
    os.utime(target)
    if target.stat().st_gid != source.stat().st_gid:  # Another group must not gain its rights.
        target.chmod(target.stat().st_mode & ~0o070)


def _copy_owner(source: Path, target: Path) -> None:
    """As far as this user may: only root can give a file away."""
    if sys.platform != "win32":
        for ids in (-1, source.stat().st_gid), (source.stat().st_uid, -1):
            with suppress(OSError):
                os.chown(target, *ids, follow_symlinks=False)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for others who are changing this file. The lock ends with its process."""
    from filelock import FileLock  # Slow to import, and readers need none.

    target = path.resolve()
    lock = target.with_name(f".{target.name}.lock")
    with explained(), FileLock(lock):
        if target.exists():  # So that an edit by root does not lock the owner out.
            _copy_owner(target, lock)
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
    return [list(map(as_written, row)) for row in rows]


def as_written(cell: str) -> str:
    """Without the `'` that `write_csv` may have added."""
    return cell[1:] if cell[:1] == "'" and cell.startswith(_FORMULA, 1) else cell


def write_json(path: Path, value: object) -> None:
    with atomic(path, "w") as file:
        file.write(json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
