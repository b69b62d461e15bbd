"""Cuts the lists of docs/results.md from LibriSpeech: `python -m experiments.lists FROM TO`.

FROM holds dev-clean, dev-other, test-clean, test-other and train-clean-100. Clips are the first 3 s
of utterances, in order of name.
"""

import sys
from collections import defaultdict
from pathlib import Path

import soundfile

from spkid_torch.audio.clips import Clip
from spkid_torch.corpora import librispeech
from spkid_torch.files import write_csv

SECONDS = 3
LISTED, CROSS, STRANGERS, BACKGROUND = 174, 118, 100, 123


def cut(clip: Clip, folder: Path) -> Path:
    (path := folder / clip.speaker / clip.path.name).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, *soundfile.read(clip.path, SECONDS * 16000, dtype="int16"))
    return path


def main(source: Path, target: Path) -> None:
    chapters = defaultdict(lambda: defaultdict(list))
    for clip in sorted(
        librispeech.read(source), key=lambda clip: ("train-" in str(clip.path), clip.path)
    ):
        if soundfile.info(clip.path).duration >= SECONDS:
            chapters[clip.speaker][clip.session].append(clip)
    voices = [sorted(own.values(), key=len, reverse=True) for own in chapters.values()]
    voices = [own for own in voices if len(own[0]) >= 10]
    listed, others = voices[:LISTED], voices[LISTED:]
    lists = {
        "libri-8-2": [(own[0][:8], own[0][8:10]) for own in listed[:168]],
        "libri-3-7": [(own[0][:3], own[0][3:10]) for own in listed],
        "libri-cross": [(own[0][:8], own[1][:4]) for own in listed if own[1:] and len(own[1]) >= 4][
            :CROSS
        ],
    }
    for name, speakers in lists.items():
        rows = [
            [cut(clip, target / "libri").relative_to(target), clip.speaker, clip.session, split]
            for sides in speakers
            for split, side in zip(("train", "test"), sides, strict=True)
            for clip in side
        ]
        write_csv(target / f"{name}.csv", ["path", "speaker", "session", "split"], rows)
    for name, people, count in (
        ("strangers", others[:STRANGERS], 2),
        ("background", others[STRANGERS:][:BACKGROUND], 4),
    ):
        for clip in (clip for own in people for clip in own[0][:count]):
            cut(clip, target / name)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
