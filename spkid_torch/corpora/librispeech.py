"""LibriSpeech: `SPEAKER-CHAPTER-UTTERANCE.flac`, in which each chapter is a session."""

import re
import shutil
import tarfile
from http.client import HTTPException
from pathlib import Path

from filelock import FileLock

from spkid_torch.audio.clips import Clip, Location, as_path
from spkid_torch.corpora import listing
from spkid_torch.errors import CorpusError
from spkid_torch.files import offline

_UTTERANCE = re.compile(r"((\d+)-(\d+)-\d+)\.(?:flac|wav)", re.I)
_SMALLEST = "dev-clean"


def read(
    path: Location, subsets: str | list[str] | None = None, download: bool = False
) -> list[Clip]:
    """List the named subsets under `path`, or all that is there.

    With `download`, missing subsets are fetched first; where none is named, that is dev-clean.
    """
    root = as_path(path)
    names = listing.as_list(subsets) or ([_SMALLEST] if download else [])
    if not (names or root.exists()):
        raise CorpusError(f"{root}: no such folder; check data.path, or set data.download=true")
    folders = [_subset(root, name, download) for name in names] or [listing.existing_folder(root)]
    clips: dict[str, Clip] = {}
    for folder in folders:
        for file in listing.files_under(folder):
            if name := _UTTERANCE.fullmatch(file.name):  # A WAV made from a FLAC counts once.
                clips.setdefault(name[1], Clip(file, speaker=name[2], session=name[3]))
    if not clips:
        raise CorpusError(
            f"{root}: holds no files named like 19-198-0001.flac; check data.path, "
            "or set data.download=true"
        )
    return list(clips.values())


def _subset(root: Path, name: str, download: bool) -> Path:
    unpacked = root / "LibriSpeech" / name
    for folder in unpacked, root / name, root:
        if folder.name == name and folder.is_dir():
            return folder
    if not download:
        raise CorpusError(f"{root}: has no subset {name}; check it, or set data.download=true")
    if offline():
        raise CorpusError(f"{root}: has no subset {name}, and SPKID_OFFLINE forbids a download")
    try:
        _download(name, unpacked)
    except (OSError, HTTPException, EOFError, RuntimeError, ValueError, tarfile.TarError) as error:
        raise CorpusError(
            f"LibriSpeech {name} could not be downloaded: {error}; try again, or unpack it from "
            f"openslr.org/12 into {root}"
        ) from error
    return unpacked


def _download(name: str, target: Path) -> None:
    """Unpack aside and then rename, so that a broken-off run never passes for a whole subset."""
    from torchaudio.datasets import LIBRISPEECH  # It checks the archive's SHA-256.

    target.parent.mkdir(parents=True, exist_ok=True)
    staging = target.parent / ".download"
    with FileLock(staging.with_suffix(".lock")):
        if target.is_dir():  # A parallel job has fetched it.
            return
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        try:
            LIBRISPEECH(staging, name, download=True)
            (staging / "LibriSpeech" / name).rename(target)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
