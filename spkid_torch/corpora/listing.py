"""What the readers share: walking folders, and reading the text, paths and times of lists."""

import math
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from spkid_torch.audio.clips import Location, as_path
from spkid_torch.errors import CorpusError

_FORMS: tuple[Literal["NFC", "NFD"], ...] = ("NFC", "NFD")
_CLUTTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")
_NOT_UTF8 = re.compile(r"[\ud800-\udfff]")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_SAVE = "save it as UTF-8 (in a spreadsheet, as CSV UTF-8)"
_TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)")


def as_list(setting: object) -> list[str]:
    """A setting that takes a list may be given one item, or null."""
    if setting is None:
        return []
    return [str(item) for item in (setting if isinstance(setting, list | tuple) else [setting])]


def existing_folder(path: Location) -> Path:
    folder = as_path(path)
    if not os.path.isdir(folder):  # noqa: PTH112  Path's own raises where access is denied.
        raise CorpusError(f"{folder}: no such folder; give the folder that holds the recordings")
    return folder


def files_under(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield all files in order of name, but not hidden ones. Links are followed, loops are not."""
    real = folder.resolve()
    if real in above:
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: (as_name(entry.name), entry.name))
    except OSError as error:
        raise CorpusError(f"{folder}: cannot be read: {error.strerror}; check access") from error
    for entry in entries:
        if entry.name.startswith(".") or entry.name in _CLUTTER:
            continue
        if entry.is_dir():
            yield from files_under(folder / entry.name, above | {real})
        else:
            yield folder / entry.name


def read_text(path: Path) -> str:
    """Bytes that are not UTF-8 are kept as they are in file names, since they may be one."""
    try:
        text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    except OSError as error:
        raise CorpusError(f"{path}: cannot be read: {error.strerror}; check the path") from error
    if "\0" in text:  # As in UTF-16.
        raise CorpusError(f"{path}: is not UTF-8 text; {_SAVE}")
    return text


def as_name(text: str) -> str:
    """One spelling for names that look alike: macOS stores é as e and an accent."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def as_speaker(text: str, where: object, remedy: str = _SAVE) -> str:
    """A name that a model file can hold and a terminal can show."""
    if _NOT_UTF8.search(text):
        message = f"{where}: the speaker's name, {text}, is not UTF-8; {remedy}"
        raise CorpusError(_NOT_UTF8.sub("?", message))
    if _CONTROL.search(name := as_name(text)):
        raise CorpusError(f"{where}: the speaker's name, {name!r}, has a control code; remove it")
    return name


def check_encoding(path: Path, text: str, where: str) -> None:
    """A path that is not UTF-8 and names no file comes from a list in another encoding."""
    if _NOT_UTF8.search(text) and not os.path.lexists(path):
        raise CorpusError(f"{where}: is not UTF-8 text; {_SAVE}")


def listed_path(folder: Path, text: str) -> Path:
    """A list's path, which may have been written on Windows or macOS."""
    written = as_path(text.replace("\\", "/"))
    if not text.isascii():
        for spelling in (str(written), *(unicodedata.normalize(f, str(written)) for f in _FORMS)):
            if os.path.lexists(folder / spelling):
                return folder / spelling
    return folder / written


def times(start: str, end: str, where: str) -> tuple[float | None, float | None]:
    """Read a segment's seconds. Blanks mean the start and the end of the recording."""
    first, last = _seconds(start, where), _seconds(end, where)
    if last is not None and last <= (first or 0):
        raise CorpusError(f"{where}: the end, {end}, is not after the start; correct the times")
    return first, last


def _seconds(text: str, where: str) -> float | None:
    if not text:
        return None
    parts = _TIME.fullmatch(text)
    if parts is None or not math.isfinite(float(parts[3])):
        raise CorpusError(f"{where}: {text!r} is not a time; write seconds (83.5) or 0:01:23.5")
    return 3600 * int(parts[1] or 0) + 60 * int(parts[2] or 0) + float(parts[3])
