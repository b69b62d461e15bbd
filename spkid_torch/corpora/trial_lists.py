"""Lists of verification trials, as VoxCeleb and Kaldi write them."""

import os
from pathlib import Path
from typing import NamedTuple

from spkid_torch.audio.clips import Clip, as_path
from spkid_torch.corpora import kaldi, listing
from spkid_torch.errors import CorpusError

_LABELS = {"1": True, "0": False, "target": True, "nontarget": False}


class Trial(NamedTuple):
    enrolled: str
    test: str
    target: bool | None


def read(path: listing.Location) -> list[Trial]:
    """Lines are `1 a.wav b.wav`, `a b target` or, without labels, `a b`."""
    lines = enumerate(listing.read_text(as_path(path)).splitlines(), 1)
    rows = {number: line.split() for number, line in lines if line.strip()}
    if not rows:
        raise CorpusError(f"{path}: is empty; give a trial on each line")
    first, trials = next(iter(rows.values())), []
    labelled, last = len(first) > 2, first[-1].lower() in ("target", "nontarget")
    for number, words in rows.items():
        label = _LABELS.get(words.pop(-1 if last else 0).lower()) if labelled else None
        if len(words) != 2 or (labelled and label is None):
            raise CorpusError(f"{path}, line {number}: is no trial; write 1 A B, or A B target")
        trials.append(Trial(words[0], words[1], label))
    return trials


def clips_of(ids: list[str], root: listing.Location) -> list[list[Clip]]:
    """An id is a path under `root` or, in a Kaldi data folder, an utterance or a speaker."""
    folder, known = listing.existing_folder(root), dict[str, list[Clip]]()
    if (folder / "wav.scp").exists():
        utterances = kaldi.utterances(folder)
        for clip in utterances.values():
            known.setdefault(clip.speaker, []).append(clip)
        known |= {key: [clip] for key, clip in utterances.items()}

    def file(text: str) -> Path:
        paths = [listing.listed_path(folder, text + end) for end in ("", ".wav", ".flac")]
        return next(filter(os.path.isfile, paths), paths[0])

    return [known.get(listing.as_name(each)) or [Clip(file(each))] for each in ids]
