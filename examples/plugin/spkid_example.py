"""A plug-in with one of each: a stage, a front end, an encoder and a corpus reader.

pip install ./examples/plugin    # or PYTHONPATH=examples/plugin
spkid-train --config-dir examples/plugin/conf model=tied
spkid-train --config-dir examples/plugin/conf model=moments features=log_mel
spkid-train data=folder data._target_=spkid_example.read data.path=FOLDER
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor
from torchaudio.compliance.kaldi import fbank

from spkid_torch import Clip, Encoder, Frames, FrontEnd, Mixtures, Stage, Training


@dataclass(frozen=True)
class Tie(Stage):
    """Moves each component's variances toward the mean of its speaker's."""

    share: float = 0.5

    def step(self, training: Training, index: int) -> dict[str, Tensor]:
        variances = training.current(Mixtures).variances
        variances.lerp_(variances.mean(1, keepdim=True), self.share)
        return {"variance": variances.mean()}


class LogMel(FrontEnd):
    """Kaldi's log filter banks."""

    def __init__(self, dim: int = 24) -> None:
        super().__init__(dim, sample_rate=16000, frame_seconds=0.025, hop_seconds=0.01)

    def forward(self, waveforms: Sequence[Tensor]) -> Frames:
        return Frames.pack([fbank(each[None], num_mel_bins=self.dim) for each in waveforms])


class Moments(Encoder):
    """The shape of the mean frame, and each dimension's standard deviation times `weight`."""

    def __init__(self, weight: float = 1.0) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, frames: Frames) -> Tensor:
        pairs = [torch.std_mean(clip, 0, correction=0) for clip in frames.unpack()]
        return torch.stack([torch.cat([m - m.mean(), self.weight * s]) for s, m in pairs])


def read(path: str) -> list[Clip]:
    """One folder of files named SPEAKER_ANYTHING.wav."""
    return [Clip(file, file.stem.partition("_")[0]) for file in sorted(Path(path).glob("*.wav"))]
