"""A folder for each speaker, in which each subfolder is a session."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from spkid_torch.audio.clips import Clip, Location, Split
from spkid_torch.audio.decoding import is_audio
from spkid_torch.corpora import listing
from spkid_torch.errors import CorpusError, abridged, require

# A file named as a recording is listed even if unreadable, so that it is reported and not lost.
AUDIO_SUFFIX = re.compile(
    r"\.(wave?|w64|rf64|flac|sph|mp[234]|m4[abv]|aac|og[agv]|opus|spx|webm|mk[av]|aif[fc]?|au|amr"
    r"|awb|3g[ap2]|wm[av]|asf|caf|mov|avi|m2?ts|mpe?g|vob|flv|mxf|ac3|ape|wv|gsm|ds[s2])",
    re.I,
)
_NOT_AUDIO = re.compile(r"\.(txt|json|[ct]sv|lab|textgrid|phn|wrd|srt|md|pdf|png|jpg)", re.I)
# VoxCeleb and VCTK unpack into such folders, above those of the speakers.
_WRAPPER = re.compile(r"(wav|aac|flac|m4a|mp4)(\d.*|s)?|vox(\d|celeb).*|vctk.*")
_WRAPPER_IF_ALONE = {"audio", "data", "dev", "speakers"}  # Beside others, Dev is a person.
_VOXCELEB_SPEAKER = re.compile(r"id\d{5}")
_SPLITS: dict[str, Split] = {"train": "train", "test": "test"}
_PARTITIONS = {*_SPLITS, "dev", "val", "valid", "validation", "eval"}
_MICROPHONE = re.compile(r"(.+)_mic\d")

type Places = dict[Path, tuple[str, ...]]
"""Each file's path below some folder."""


def audio_files(path: Location) -> list[Path]:
    """List the recordings at any depth. Where a name does not tell, the file's header does."""
    folder = listing.existing_folder(path)
    return [
        file
        for file in listing.files_under(folder)
        if AUDIO_SUFFIX.fullmatch(file.suffix)
        or (not _NOT_AUDIO.fullmatch(file.suffix) and is_audio(file))
    ]


def read(path: Location, pattern: str | None = None) -> list[Clip]:
    """List `SPEAKER/[SESSION/]FILE`, which may lie under `train/` and `test/`.

    A `pattern` such as `{digit}_{speaker}_{take}` takes the speaker from the files' names.
    """
    folder = listing.existing_folder(path)
    places = {file: file.relative_to(folder).parts for file in audio_files(folder)}
    if not places:
        raise CorpusError(f"{folder}: holds no audio files; give the folder with the recordings")
    return list(_by_pattern(places, pattern) if pattern else _clips(folder, places, None))


def _by_pattern(places: Places, pattern: str) -> Iterator[Clip]:
    """It may also have a `{session}`, or be a regular expression with groups of those names."""
    parts = re.split(r"\{([^\W\d]\w*)\}", pattern)
    fields = (
        f"(?P<{p}>.+?)" if n % 2 else re.escape(p).replace(r"\*", ".*?")
        for n, p in enumerate(parts)
    )
    try:
        expression = re.compile("".join(fields) if "speaker" in parts[1::2] else pattern)
    except re.error as error:
        raise CorpusError(f"data.pattern={pattern}: {error}") from error
    require("speaker" in expression.groupindex, f"data.pattern={pattern}: must have {{speaker}}")
    for file, below in places.items():
        found = expression.fullmatch(file.stem) or expression.fullmatch(file.name)
        if not (found and found["speaker"]):
            raise CorpusError(f"{file}: does not match data.pattern={pattern}; move it out")
        speaker = listing.as_speaker(found["speaker"], file, "rename the file")
        yield Clip(file, speaker, found.groupdict().get("session"), _SPLITS.get(below[0].lower()))


def _clips(folder: Path, places: Places, split: Split | None) -> Iterator[Clip]:
    """Go down through the folders that stand above those of the speakers."""
    inner: dict[str, Places] = defaultdict(dict)
    for file, parts in places.items():
        inner[parts[0]][file] = parts[1:]
    tops = {name.lower() for name in inner}
    wrappers = [_is_wrapper(name.lower(), inner[name], len(tops) == 1) for name in inner]
    divided = tops >= _SPLITS.keys()
    if tops <= _SPLITS.keys() or (all(wrappers) and not divided):
        for name, below in inner.items():
            yield from _clips(folder / name, below, _SPLITS[name.lower()] if divided else split)
    elif divided or any(wrappers) or (tops <= _PARTITIONS and tops & _SPLITS.keys()):
        raise CorpusError(
            f"{folder}: holds {abridged(sorted(inner))} in place of speakers; give one of these"
        )
    else:
        yield from (_clip(file, parts, split) for file, parts in places.items())


def _is_wrapper(name: str, below: Places, alone: bool) -> bool:
    """Whether a folder holds the folders of speakers, as opposed to one speaker's sessions."""
    if min(map(len, below.values())) < 2:
        return False
    if _WRAPPER.fullmatch(name) or (alone and name in _WRAPPER_IF_ALONE):
        return True
    return all(len(p) > 2 and _VOXCELEB_SPEAKER.fullmatch(p[-3]) for p in below.values())


def _clip(file: Path, parts: tuple[str, ...], split: Split | None) -> Clip:
    if len(parts) < 2:
        raise CorpusError(
            f"{file}: is in no speaker's folder;"
            " give the folder above, sort the files into a folder a speaker, or enrol with --name"
        )
    # VCTK has each sentence from two microphones: the pair must not straddle the split.
    take = _MICROPHONE.fullmatch(file.stem)
    session = listing.as_name(parts[1]) if len(parts) > 2 else take and take[1]
    speaker = listing.as_speaker(parts[0], file.parents[len(parts) - 2], "rename the folder")
    return Clip(file, speaker, session, split)
