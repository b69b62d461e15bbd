"""The speech that the benchmarks run on."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch

from spkid_torch import MFCC, FeatureSettings, Frames
from spkid_torch.audio.clips import Clip
from spkid_torch.audio.extraction import Extractor
from spkid_torch.corpora import manifest
from spkid_torch.corpora.splits import split_clips
from spkid_torch.models.labelled import Labelled


class Shape(NamedTuple):
    speakers: int
    size: int
    dim: int

    def __str__(self) -> str:
        return f"{self.speakers} speakers, S={self.size}, D={self.dim}"


def settings_for(dim: int) -> FeatureSettings:
    return FeatureSettings.htk() if dim == 36 else FeatureSettings(dim=dim)


@dataclass(frozen=True)
class Corpus:
    path: Path

    @cache  # noqa: B019  There is one corpus, and it lasts as long as the process.
    def clips(self) -> tuple[list[Clip], list[Clip]]:
        return split_clips(manifest.read(self.path), train=None, test=None, seed=0)

    @cache  # noqa: B019
    def real(self, dim: int) -> list[Labelled]:
        """The training and the test speech."""
        extractor, sides = Extractor(MFCC(settings_for(dim))), []
        names = sorted({clip.speaker for clip in self.clips()[0]})
        for clips in self.clips():
            frames = Frames.pack([frames for _, frames in extractor.each(clips)])
            sides.append(Labelled(frames, torch.tensor([names.index(c.speaker) for c in clips])))
        return sides

    def speech(
        self, shape: Shape, side: int, clips: int = 99, speakers: int | None = None
    ) -> Labelled:
        """Up to `clips` clips a speaker. Beyond the corpus's own, its speakers return shifted."""
        real = self.real(shape.dim)[side]
        shifts = torch.randn(shape.speakers, shape.dim, generator=torch.Generator().manual_seed(0))
        shifts[: real.speakers] = 0
        shifts *= 0.3 * self.real(shape.dim)[0].spread.mean((0, 1)).sqrt().float()
        own = [(real.labels == speaker).nonzero()[:clips, 0] for speaker in range(real.speakers)]
        rows = [own[speaker % real.speakers] for speaker in range(speakers or shape.speakers)]
        labels = torch.repeat_interleave(torch.tensor([len(each) for each in rows]))
        frames = real.frames.select(torch.cat(rows))
        frames.values.add_(shifts[labels.repeat_interleave(frames.lengths)])
        return Labelled(frames, labels)

    def training(self, shape: Shape) -> Labelled:
        """Fewer clips each for more speakers, so that the peers finish."""
        return self.speech(
            shape, 0, 8 if shape.speakers < 500 else 4 if shape.speakers < 2000 else 2
        )
