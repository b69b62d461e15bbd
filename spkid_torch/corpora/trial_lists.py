"""Lists of verification trials, as VoxCeleb and Kaldi write them."""

import os
from pathlib import Path
from typing import NamedTuple

from spkid_torch.audio.clips import Clip, Location, as_path
from spkid_torch.corpora import kaldi, listing
from spkid_torch.errors import CorpusError, abridged

_LABELS = {"1": True, "0": False, "target": True, "nontarget": False}


class Trial(NamedTuple):
    enrolled: str
    test: str
    target: bool | None


def read(path: Location) -> list[Trial]:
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
            rule = "write 1 A B, or A B target, with no spaces in A or B"
            raise CorpusError(f"{path}, line {number}: is no trial; {rule}")
        trials.append(Trial(words[0], words[1], label))
    return trials


def clips_of(trials: list[Trial], root: Location) -> dict[str, list[Clip]]:
    """An id is a path under `root` or, in a Kaldi data folder, an utterance or a speaker.

    A speaker stands for those of their utterances that no trial tests.
    """
    folder, known = listing.existing_folder(root), dict[str, list[Clip]]()
    if (folder / "wav.scp").exists():
        utterances, tested = kaldi.utterances(folder), {listing.as_name(t.test) for t in trials}
        for key, clip in utterances.items():
            known.setdefault(clip.speaker, []).extend([] if key in tested else [clip])
        known |= {key: [clip] for key, clip in utterances.items()}

    def file(text: str) -> Path:
        paths = [listing.listed_path(folder, text + end) for end in ("", ".wav", ".flac")]
        return next(filter(os.path.isfile, paths), paths[0])

    ids = dict.fromkeys(key for trial in trials for key in trial[:2])
    clips = {key: known.get(listing.as_name(key)) for key in ids}
    if empty := [key for key, own in clips.items() if own == []]:
        raise CorpusError(
            f"{abridged(empty)}: all their utterances are tested, so none is left to enrol;"
            " add their enrolment utterances to the folder"
        )
    return {key: own or [Clip(file(key))] for key, own in clips.items()}
