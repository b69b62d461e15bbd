"""A Kaldi data folder: `wav.scp`, `utt2spk` and, optionally, `segments`."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from spkid_torch.audio.clips import Clip, Location
from spkid_torch.corpora import listing
from spkid_torch.errors import CorpusError

_PATHS_TRIED = 20


class _Entry(NamedTuple):
    value: str
    where: str


def read(path: Location) -> list[Clip]:
    """List the utterances in order of their ids. With `segments`, a recording is a session."""
    return list(utterances(listing.existing_folder(path)).values())


def utterances(folder: Path) -> dict[str, Clip]:
    recordings = _recordings(folder)
    speakers = _table(folder / "utt2spk")
    segments = _table(folder / "segments") if (folder / "segments").exists() else None
    listed = recordings if segments is None else segments
    if odd := sorted(speakers.keys() ^ listed.keys()):
        raise CorpusError(
            f"{folder}: {odd[0]} is in only one of utt2spk and "
            f"{'wav.scp' if segments is None else 'segments'} ({len(odd)} such ids); "
            "list each utterance in both"
        )
    named = [(key, _speaker(speakers[key])) for key in sorted(speakers)]
    if segments is None:
        return {key: Clip(recordings[key], speaker) for key, speaker in named}
    return {key: _segment(segments[key], speaker, recordings) for key, speaker in named}


def _table(file: Path) -> dict[str, _Entry]:
    """Map each line's first word to the rest of it."""
    table: dict[str, _Entry] = {}
    for number, line in enumerate(listing.read_text(file).split("\n"), 1):
        words, where = line.strip().split(maxsplit=1), f"{file}, line {number}"
        if not words:
            continue
        if len(words) < 2:
            raise CorpusError(f"{where}: has nothing after its id; complete or remove the line")
        if table.setdefault(listing.as_name(words[0]), _Entry(words[1], where)).value != words[1]:
            raise CorpusError(f"{where}: {words[0]} is listed twice; give each id one line")
    if not table:
        raise CorpusError(f"{file}: is empty; give it a line for each id")
    return table


def _fields(entry: _Entry, *names: str) -> list[str]:
    fields = entry.value.split()
    if len(fields) != len(names):
        raise CorpusError(
            f"{entry.where}: has {len(fields) + 1} fields; write UTTERANCE {' '.join(names)}"
        )
    return fields


def _speaker(entry: _Entry) -> str:
    (name,) = _fields(entry, "SPEAKER")
    return listing.as_speaker(name, entry.where)


def _recordings(folder: Path) -> dict[str, Path]:
    entries = _table(folder / "wav.scp")
    for value, where in entries.values():
        if value.endswith("|") or value.startswith("|") or value == "-":
            raise CorpusError(
                f"{where}: is a piped command, which is never run; give the audio file's own path "
                "(SPHERE, FLAC and MP3 need no conversion)"
            )
        if re.search(r"\.ark:\d+$", value):
            raise CorpusError(f"{where}: points into an archive; give the audio file's own path")
    base = _base(folder, [entry.value for entry in entries.values()])
    paths = {key: listing.listed_path(base, entry.value) for key, entry in entries.items()}
    for key, entry in entries.items():
        listing.check_encoding(paths[key], *entry)
    return paths


def _base(folder: Path, paths: list[str]) -> Path:
    """Where relative paths start: Kaldi runs in the recipe's folder, somewhere above the data."""
    relative = [path for path in paths if not listing.listed_path(Path(), path).is_absolute()]
    tried = relative[:: len(relative) // _PATHS_TRIED + 1]
    above = Path(os.path.abspath(folder)).parents  # noqa: PTH100  A link's own parents count too.
    found = {
        base: sum(os.path.lexists(listing.listed_path(base, path)) for path in tried)
        for base in (Path(), folder, *above, *folder.resolve().parents)
    }
    if tried and not any(found.values()):
        raise CorpusError(
            f"{folder / 'wav.scp'}: its paths, such as {tried[0]}, start neither in the working "
            "folder nor in or above its own; run from where they start, or make them absolute"
        )
    return max(found, key=found.__getitem__)


def _segment(entry: _Entry, speaker: str, recordings: dict[str, Path]) -> Clip:
    name, start, end = _fields(entry, "RECORDING", "START", "END")
    recording = listing.as_name(name)
    if recording not in recordings:
        raise CorpusError(f"{entry.where}: {recording} is not in wav.scp; add it there")
    to_the_end = re.fullmatch(r"-1(\.0*)?", end)
    times = listing.times(start, "" if to_the_end else end, entry.where)
    return Clip(recordings[recording], speaker, recording, None, *times)
