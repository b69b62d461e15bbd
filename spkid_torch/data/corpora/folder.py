"""A folder for each speaker, in which each subfolder is a session."""

import re
from pathlib import Path

from spkid_torch.data.audio import is_audio
from spkid_torch.data.clips import Clip, Split
from spkid_torch.data.corpora import listing
from spkid_torch.errors import CorpusError

# A file named as audio is listed even if damaged, so that it is reported and not lost.
AUDIO_SUFFIX = re.compile(
    r"\.(wave?|flac|sph|mp3|m4a|aac|og[ag]|opus|webm|aiff?|amr|wma|caf)", re.I
)
_NOT_AUDIO = re.compile(r"\.(txt|json|[ct]sv|lab|textgrid|phn|wrd|srt|md|pdf|png|jpg)", re.I)
# VoxCeleb and VCTK unpack into such folders, above those of the speakers.
_WRAPPER = re.compile(r"(wav|aac|flac|mp4)(\d.*|s)?|audio|data|dev|speakers|vox(\d|celeb).*|vctk.*")
_SPLITS: dict[str, Split] = {"train": "train", "test": "test"}
_PARTITIONS = {*_SPLITS, "dev", "val", "valid", "validation", "eval"}
_MICROPHONE = re.compile(r"(.+)_mic\d")


def audio_files(path: listing.Location) -> list[Path]:
    """List the recordings at any depth. Where a name does not tell, the file's header does."""
    folder = listing.existing_folder(path)
    return [
        file
        for file in listing.files_under(folder)
        if AUDIO_SUFFIX.fullmatch(file.suffix)
        or (not _NOT_AUDIO.fullmatch(file.suffix) and is_audio(file))
    ]


def read(path: listing.Location) -> list[Clip]:
    """List `SPEAKER/[SESSION/]FILE`, which may lie under `train/` and `test/`."""
    folder = listing.existing_folder(path)
    places = _unwrapped({file: file.relative_to(folder).parts for file in audio_files(folder)})
    if not places:
        raise CorpusError(f"{folder}: holds no audio files; give the folder with the recordings")
    tops = {parts[0].lower() for parts in places.values()}
    if not (tops >= _SPLITS.keys() or (tops <= _PARTITIONS and tops & _SPLITS.keys())):
        return [_clip(file, parts, None) for file, parts in places.items()]
    if not tops <= _SPLITS.keys():
        raise CorpusError(
            f"{folder}: holds {', '.join(sorted(tops))} in place of speakers; give one of these"
        )
    return [
        _clip(file, parts[1:], _SPLITS[parts[0].lower()] if len(tops) > 1 else None)
        for file, parts in places.items()
    ]


def _unwrapped(places: dict[Path, tuple[str, ...]]) -> dict[Path, tuple[str, ...]]:
    """Drop the leading folders that all files share, if they are not named like a speaker."""
    tops = {parts[0].lower() for parts in places.values()}
    if len(tops) == 1 and _WRAPPER.fullmatch(min(tops)) and min(map(len, places.values())) > 2:
        return _unwrapped({file: parts[1:] for file, parts in places.items()})
    return places


def _clip(file: Path, parts: tuple[str, ...], split: Split | None) -> Clip:
    if len(parts) < 2:
        raise CorpusError(
            f"{file}: is in no speaker's folder;"
            " give the folder above, or sort the files into a folder a speaker"
        )
    # VCTK has each sentence from two microphones: the pair must not straddle the split.
    take = _MICROPHONE.fullmatch(file.stem)
    session = listing.as_name(parts[1]) if len(parts) > 2 else take and take[1]
    return Clip(file, listing.as_name(parts[0]), session, split)
