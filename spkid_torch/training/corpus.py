"""From the `data` and `split` configs to labelled frames."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from hydra.utils import get_method
from torch import Tensor
from tqdm import tqdm

from spkid_torch.algorithms.labelled import Labelled
from spkid_torch.data.cache import Features, cached_features, key_of
from spkid_torch.data.clips import Clip
from spkid_torch.data.extraction import Extractor
from spkid_torch.data.splits import split_clips
from spkid_torch.errors import CorpusError, require, some
from spkid_torch.frames import Frames
from spkid_torch.settings import build
from spkid_torch.storage import Speaker

log = logging.getLogger(__name__)


def listed_clips(config: Mapping[str, Any]) -> tuple[list[Clip], list[Clip]]:
    """The training and the test clips."""
    settings = dict(config["data"])
    require("_target_" in settings, "data._target_ is needed")
    read = get_method(settings.pop("_target_"))
    require(config["split"].keys() == {"train", "test"}, "split: has only train and test")
    return split_clips(build(read, settings, "data"), **config["split"], seed=config["seed"])


@dataclass(frozen=True)
class Corpus:
    """Clips and their features. Another process that is handed one maps the features anew."""

    training: list[Clip]
    testing: list[Clip]
    extractor: Extractor
    cache: Path

    def __reduce__(self) -> tuple[Any, ...]:
        return Corpus, (self.training, self.testing, self.extractor, self.cache)

    @cached_property
    def names(self) -> list[str]:
        return sorted({clip.speaker for clip in self.training})

    @cached_property
    def _rows(self) -> dict[Clip, int]:
        """An order that every split of the same clips shares, and with it their features."""
        clips = [*self.training, *self.testing]
        clips.sort(key=lambda clip: (clip.split == "test", clip.speaker, str(clip.path), str(clip)))
        return {clip: row for row, clip in enumerate(clips)}

    @cached_property
    def _features(self) -> Features:
        bar = tqdm(total=len(self._rows), desc="features", unit="clip", leave=False, disable=None)
        with bar:
            return cached_features(list(self._rows), self.extractor, self.cache, bar.update)

    @cached_property
    def key(self) -> str:
        """Stands for the training frames and their labels."""
        return key_of(self._features.key, [(self._rows[c], c.speaker) for c in self.training])

    @cached_property
    def speech(self) -> Labelled:
        return Labelled(self.frames(self.training), self.labels(self.training))

    def frames(self, clips: list[Clip]) -> Frames:
        return self._features.select([self._rows[clip] for clip in clips], self.cache)

    def labels(self, clips: list[Clip]) -> Tensor:
        numbers = {name: number for number, name in enumerate(self.names)}
        return torch.tensor([numbers[clip.speaker] for clip in clips])

    def digest(self, clip: Clip) -> str:
        return self._features.digests[self._rows[clip]]

    @cached_property
    def narrowband(self) -> bool:
        return 2 * len(self._narrow(self.training)) > len(self.training)

    def _narrow(self, clips: list[Clip]) -> list[Clip]:
        return [clip for clip in clips if self._features.narrowband[self._rows[clip]]]

    def speakers(self) -> list[Speaker]:
        digests: dict[str, list[str]] = {name: [] for name in self.names}
        for clip in self.training:
            digests[clip.speaker].append(self.digest(clip))
        seconds = self.speech.by_speaker.lengths.double() * self.extractor.mfcc.settings.hop_seconds
        return list(map(Speaker, self.names, seconds.round(decimals=2).tolist(), digests.values()))

    def check(self, least_frames: int) -> None:
        """Refuse audio that is unusable, tested after being trained on, or too little."""
        trained = {self.digest(clip): clip for clip in self.training}
        if twice := [c for c in self.training if trained[self.digest(c)].speaker != c.speaker]:
            rule = "under another speaker; give each recording one"
            raise CorpusError(*(f"{c}: copies {trained[self.digest(c)]}, {rule}" for c in twice))
        if copies := [clip for clip in self.testing if self.digest(clip) in trained]:
            rule = "the same audio cannot be in both training and test; remove one"
            raise CorpusError(
                *(f"{c}: copies {trained[self.digest(c)]}, and {rule}" for c in copies)
            )
        lengths = self.speech.by_speaker.lengths.tolist()
        short = [
            f"{name} ({n})" for name, n in zip(self.names, lengths, strict=True) if n < least_frames
        ]
        require(
            not short,
            f"model.size={least_frames}: too little speech, with fewer frames than that for"
            f" {some(short)}; lower it or give more speech",
        )
        if narrow := self._narrow([*self.training, *self.testing]):
            log.warning(
                "Only the telephone band is in %s. Such clips are told apart by that more than by"
                " voice; train with features.sample_rate=8000.",
                some(narrow),
            )
