"""Enrolment's warnings of mixed voices: `python -m experiments.mixed_voices LIST...`."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from experiments.timing import print_table
from spkid_torch import Identifier
from spkid_torch.audio.clips import Clip
from spkid_torch.corpora import manifest

TRIALS, ROSTER = 18, 5
CASES = "one voice", "3 clips and 4 of another", "another's added", "their own added"


def warned(identifier: Identifier, clips: list[Clip]) -> bool:
    warnings = Identifier(identifier.stored).enroll("Ada", clips).warnings
    return any("more than one person" in each or "sounds more like" in each for each in warnings)


def rows(path: Path) -> Iterator[list[str]]:
    clips = defaultdict(list)
    for clip in manifest.read(path):
        clips[clip.speaker].append(clip)
    people = list(clips.values())
    for others in 0, ROSTER:
        empty, found = Identifier.create(), []
        if others:
            empty.enroll({str(n): each for n, each in enumerate(people[-others:])})
        for own, other in pairwise(people[: TRIALS + 1]):
            known = Identifier(empty.stored)
            known.enroll("Ada", own[:-4])
            tried = (empty, own), (empty, own[:3] + other[:4]), (known, other), (known, own[-4:])
            found.append([warned(*each) for each in tried])
        counts = (f"{sum(case)} of {len(case)}" for case in zip(*found, strict=True))
        yield [path.stem, str(others), *counts]


if __name__ == "__main__":
    lists = map(Path, sys.argv[1:])
    print_table(["list", "others enrolled", *CASES], (row for each in lists for row in rows(each)))
