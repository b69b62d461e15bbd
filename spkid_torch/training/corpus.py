"""From listed clips to labelled frames."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from spkid_torch.audio.clips import Clip
from spkid_torch.audio.conditions import Condition, Conditions
from spkid_torch.audio.decoding import Source
from spkid_torch.audio.extraction import Extractor, on_all_cores
from spkid_torch.corpora.cache import Features, cached_features, extracted
from spkid_torch.corpora.keys import key_of
from spkid_torch.corpora.splits import sessions_of
from spkid_torch.errors import AudioError, CorpusError, abridged, require
from spkid_torch.frames import Frames
from spkid_torch.models.base import Batch
from spkid_torch.models.labelled import Labelled
from spkid_torch.storage import Speaker

log = logging.getLogger(__name__)

_CLIPS_AT_ONCE = 1024
_AUGMENTED_SECONDS, _AUGMENTED_COPIES = 12, 8


def batches(frames: Frames, labels: Tensor) -> list[Batch]:
    return list(map(Batch, frames.blocks(_CLIPS_AT_ONCE), labels.split(_CLIPS_AT_ONCE)))


@dataclass(frozen=True)
class Corpus:
    """Clips and their features. Another process that is handed one gets the features anew."""

    training: list[Clip]
    """In order of speaker."""
    testing: list[Clip]
    extractor: Extractor
    cache: Path | None
    held: Mapping[Clip, Source] = field(default_factory=dict)
    """What the clips that are in no file stand for."""
    augment: Sequence[Condition] = ()
    """Each gives a copy of every training clip."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Corpus, tuple(getattr(self, each.name) for each in fields(self))

    @cached_property
    def names(self) -> list[str]:
        return sorted({clip.speaker for clip in self.training})

    @cached_property
    def _rows(self) -> dict[Clip, int]:
        """An order that every split of the same clips shares, and with it their features."""
        clips = list(dict.fromkeys([*self.training, *self.testing]))
        clips.sort(key=lambda clip: (clip.split == "test", clip.speaker, str(clip.path), str(clip)))
        return {clip: row for row, clip in enumerate(clips)}

    @cached_property
    def _features(self) -> Features:
        return self._extracted(list(self._rows), None)

    def _extracted(self, clips: list[Clip], condition: Condition | None) -> Features:
        extractor = replace(self.extractor, condition=condition)
        with tqdm(total=len(clips), desc="features", unit="clip", leave=False, disable=None) as bar:
            if self.cache:
                return cached_features(clips, extractor, self.cache, bar.update)
            return extracted([self.held.get(c, c) for c in clips], extractor, bar.update)

    @cached_property
    def key(self) -> str:
        """Stands for the training frames, their labels and their sessions."""
        rows = [(self._rows[clip], clip.speaker, clip.session) for clip in self.training]
        return key_of(self._features.key, rows, [each.key for each in self._copies])

    @cached_property
    def speech(self) -> Labelled:
        """Without the copies."""
        return Labelled(*self._labelled(self.training))

    @cached_property
    def _copies(self) -> list[Features]:
        return [self._extracted(self.training, condition) for condition in self.augment]

    def with_copies(self) -> Labelled:
        copies = (Labelled(each.frames, self.speech.labels) for each in self._copies)
        return self.speech.joined(*copies)

    def held_out(self, fraction: float, seed: int) -> tuple[Labelled, Labelled]:
        """Speech to fit on, with its copies, and speech to validate on."""
        sessions = (each for own in self._by_speaker.values() for each in sessions_of(own))
        # By digest, so that copies of one recording stay on one side.
        firsts = {self.digest(clip): session[0] for session in sessions for clip in session}
        keys = [firsts[self.digest(clip)] for clip in self.training]
        numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        units = torch.tensor([numbers[key] for key in keys])
        return self.speech.hold_out(fraction, seed, units, [each.frames for each in self._copies])

    @property
    def one_session(self) -> bool:
        """Whether most speakers' training clips are of a single session."""
        single = [len({clip.session for clip in own}) == 1 for own in self._by_speaker.values()]
        return 2 * sum(single) > len(single)

    @cached_property
    def tested(self) -> list[Clip]:
        """The test clips without copies, which would pass for more evidence than they are."""
        firsts: dict[str, Clip] = {}
        copies = [c for c in self.testing if firsts.setdefault(self.digest(c), c) is not c]
        if copies:
            log.warning("Repeated test audio counts once: %s", abridged(copies))
        return list(firsts.values())

    def tests(self, condition: Condition | None = None) -> list[Batch]:
        if not self.testing:
            return []
        frames, labels = self._labelled(self.tested)
        return batches(
            self._extracted(self.tested, condition).frames if condition else frames, labels
        )

    def _labelled(self, clips: list[Clip]) -> tuple[Frames, Tensor]:
        numbers = {name: number for number, name in enumerate(self.names)}
        frames = self._features.select([self._rows[clip] for clip in clips], self.cache)
        return frames, torch.tensor([numbers[clip.speaker] for clip in clips])

    def digest(self, clip: Clip) -> str:
        return self._features.digests[self._rows[clip]]

    @cached_property
    def narrowband(self) -> bool:
        return 2 * len(self._narrow(self.training)) > len(self.training)

    def _narrow(self, clips: list[Clip]) -> list[Clip]:
        return [clip for clip in clips if self._features.narrowband[self._rows[clip]]]

    @cached_property
    def _by_speaker(self) -> dict[str, list[Clip]]:
        clips = defaultdict(list)
        for clip in self.training:
            clips[clip.speaker].append(clip)
        return clips

    def speakers(self) -> list[Speaker]:
        digests = [list(map(self.digest, self._by_speaker[name])) for name in self.names]
        seconds = self.speech.by_speaker.lengths.double() * self.extractor.front_end.hop_seconds
        return list(map(Speaker, self.names, seconds.round(decimals=2).tolist(), digests))

    def augmented(self, seed: int, speakers: int, conditions: Conditions) -> Iterator[Frames]:
        """For so many speakers: some of each one's speech, and then copies in other places."""
        random, rate = np.random.default_rng(seed), self.extractor.front_end.sample_rate

        def copies(name: str) -> list[Tensor]:
            clean = torch.from_numpy(self._samples(name, _AUGMENTED_SECONDS * rate))
            seeds = [(seed, name, copy) for copy in range(_AUGMENTED_COPIES)]
            return [clean, *(conditions.apply("anywhere", clean, rate, each) for each in seeds)]

        chosen = random.permutation(self.names)[:speakers].tolist()
        return map(self.extractor.features, on_all_cores(copies, chosen))

    def _samples(self, speaker: str, most: int) -> np.ndarray:
        """The first `most` samples of a speaker's clips, end to end."""
        parts = []
        for clip in self._by_speaker[speaker]:
            if isinstance(speech := self.extractor.read(self.held.get(clip, clip)), AudioError):
                raise speech
            require(speech.samples.ndim == 1, "model.channels: needs audio, not frames")
            parts.append(speech.samples)
            if sum(map(len, parts)) >= most:
                break
        return np.concatenate(parts)[:most]

    def check(self, least_frames: int) -> None:
        """Refuse audio that is unusable, tested after being trained on, or too little."""
        for side in self.training, self.testing:
            last = {self.digest(clip): clip for clip in side}
            if twice := [c for c in side if last[self.digest(c)].speaker != c.speaker]:
                rule = "under another speaker; give each recording one"
                raise CorpusError(*(f"{c}: copies {last[self.digest(c)]}, {rule}" for c in twice))
        trained = {self.digest(clip): clip for clip in self.training}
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
            f" {abridged(short)}; lower it or give more speech",
        )

    def check_unheard(self, background_clips: Iterable[str]) -> None:
        known = set(background_clips)
        if heard := [clip for clip in self.testing if self.digest(clip) in known]:
            raise CorpusError(
                f"{abridged(heard)}: the background was trained on this audio; test other clips"
            )

    def warn_of_telephone_audio(self) -> None:
        if narrow := self._narrow([*self.training, *self.testing]):
            log.warning(
                "Only the telephone band is in %s. Such clips are told apart by that more than by"
                " voice; train with features.sample_rate=8000.",
                abridged(narrow),
            )
