"""A Kaldi data folder: `wav.scp`, `utt2spk` and, optionally, `segments`."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from spkid_torch.data.clips import Clip
from spkid_torch.data.corpora import listing
from spkid_torch.errors import CorpusError


class _Entry(NamedTuple):
    value: str
    where: str


def read(path: listing.Location) -> list[Clip]:
    """List the utterances in order of their ids. With `segments`, a recording is a session."""
    folder = listing.existing_folder(path)
    recordings = _recordings(folder)
    speakers = _table(folder / "utt2spk")
    segments = _table(folder / "segments") if (folder / "segments").exists() else None
    utterances = recordings if segments is None else segments
    if odd := sorted(speakers.keys() ^ utterances.keys()):
        raise CorpusError(
            f"{folder}: {odd[0]} is in only one of utt2spk and "
            f"{'wav.scp' if segments is None else 'segments'} ({len(odd)} such ids); "
            "list each utterance in both"
        )
    named = [(key, listing.as_name(*_fields(speakers[key], "SPEAKER"))) for key in sorted(speakers)]
    if segments is None:
        return [Clip(recordings[key], speaker) for key, speaker in named]
    return [_segment(segments[key], speaker, recordings) for key, speaker in named]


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
    # Kaldi's paths start from the recipe's folder, in which it runs and which holds data/NAME.
    relative = (value for value, _ in entries.values() if not Path(value).is_absolute())
    sample = next(relative, "")
    bases = (Path(), folder, folder.absolute().parent.parent)
    base = next((b for b in bases if os.path.lexists(listing.listed_path(b, sample))), bases[0])
    return {key: listing.listed_path(base, entry.value) for key, entry in entries.items()}


def _segment(entry: _Entry, speaker: str, recordings: dict[str, Path]) -> Clip:
    name, start, end = _fields(entry, "RECORDING", "START", "END")
    recording = listing.as_name(name)
    if recording not in recordings:
        raise CorpusError(f"{entry.where}: {recording} is not in wav.scp; add it there")
    to_the_end = re.fullmatch(r"-1(\.0*)?", end)
    times = listing.times(start, "" if to_the_end else end, entry.where)
    return Clip(recordings[recording], speaker, recording, None, *times)
