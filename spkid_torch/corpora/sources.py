"""The ways in which a caller may name audio."""

import os
from array import array
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import IO, Any

from spkid_torch.audio import encoded
from spkid_torch.audio.clips import Clip, Split, as_path
from spkid_torch.audio.decoding import Source, is_audio
from spkid_torch.corpora import folder, kaldi, listing, manifest
from spkid_torch.corpora.splits import refuse_shared_audio
from spkid_torch.errors import CorpusError, require
from spkid_torch.frames import Frames

type Sources = Source | bytes | IO[bytes] | Iterable[Any]
"""A path, a folder, a file's bytes, an open file, `"-"`, `(waveform, rate)`, or a list of them.

With a sample rate, waveforms go bare.
"""

type Voices = str | os.PathLike[str] | Mapping[str, Sources]
"""A folder with a folder a speaker, a manifest, or each name's sources."""


def as_sources(given: Any, sample_rate: int | None = None) -> list[Source]:
    """One source for each clip. A folder stands for the recordings in it, in order of name.

    Open files and standard input are read now, so the sources can be used more than once.
    """
    if isinstance(given, Frames):
        return list(given.unpack())  # type: ignore[arg-type]
    if hasattr(given, "shape"):
        require(
            sum(length > 1 for length in given.shape) <= 1 or sample_rate is None,
            f"a waveform of shape {tuple(given.shape)} may be channels or a batch;"
            " give [waveform] for one clip, or list(batch) for several",
        )
    alone = (
        hasattr(given, "shape")
        or not isinstance(given, Iterable)
        or isinstance(given, str | array)
        or encoded.is_file_or_bytes(given)
        or (isinstance(given, list) and any(isinstance(item, Real) for item in given[:1]))
    )
    sources: list[Source] = []
    for item in [given] if alone or _has_rate(given) else given:
        if isinstance(item, str | os.PathLike) and item != encoded.STDIN:
            sources += (_is_folder(item) and folder.audio_files(item)) or [item]
        else:
            sources.append(_source(*item) if _has_rate(item) else _source(item, sample_rate))
    return sources


def _source(item: Any, rate: int | None) -> Source:
    """A rate is for bare samples. A file states its own, which may be another."""
    if isinstance(item, str) or encoded.is_file_or_bytes(item):
        item = encoded.read(item)
        return item if rate is None or item.has_header() else (item.content, rate)
    return item if rate is None or isinstance(item, Clip | encoded.Encoded) else (item, rate)


def named_sources(
    voices: Voices, split: Split, sample_rate: int | None = None
) -> list[tuple[str, Source]]:
    """Each clip with its speaker. Of a corpus that has a split, only that side is taken."""
    if isinstance(voices, Mapping):
        named = []
        for name, given in voices.items():
            speaker = listing.as_speaker(str(name), "enrolment", "give it in UTF-8")
            require(bool(speaker), "a speaker's name is empty; give one")
            sources = as_sources(given, sample_rate)
            require(bool(sources), f"{name}: has no recordings; give at least one")
            named += [(speaker, source) for source in sources]
        return named
    clips = listed(voices)
    # Rows without a split train, unless no row has one.
    divided = any(clip.split for clip in clips)
    chosen = [clip for clip in clips if not divided or (clip.split or "train") == split]
    if not chosen:
        raise CorpusError(f"{voices}: has no {split} rows; mark some, or remove the split column")
    if divided and split == "test":
        refuse_shared_audio([clip for clip in clips if clip.split != "test"], chosen)
    return [(clip.speaker, clip) for clip in chosen]


def listed(path: str | os.PathLike[str]) -> list[Clip]:
    """The clips of a folder with a folder a speaker, a Kaldi data folder or a manifest."""
    require(
        isinstance(path, str | os.PathLike),
        "give a folder with a folder a speaker, a manifest, or {name: recordings}",
    )
    if not _is_folder(path) and is_audio(as_path(path)):
        raise CorpusError(f"{path}: is a recording; say whose it is, with --name")
    if _is_folder(path) and (as_path(path) / "wav.scp").exists():
        return kaldi.read(path)
    return folder.read(path) if _is_folder(path) else manifest.read(path)


def _has_rate(item: Any) -> bool:
    if not isinstance(item, tuple | list) or len(item) != 2:
        return False
    return isinstance(item[1], Real) and not isinstance(item[0], str | os.PathLike | Real)


def _is_folder(path: str | os.PathLike[str]) -> bool:
    return path != "" and os.path.isdir(as_path(path))  # noqa: PTH112  Path's own can raise.
