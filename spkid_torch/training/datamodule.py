"""Speech for a Lightning `Trainer`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import lightning as L
import torch

from spkid_torch.audio.clips import Clip, Split, as_path
from spkid_torch.audio.decoding import Source, name_of
from spkid_torch.audio.extraction import Extractor
from spkid_torch.audio.speech import frame_width
from spkid_torch.corpora.sources import Voices, listed, named_sources
from spkid_torch.corpora.splits import refuse_shared_audio, split_clips
from spkid_torch.errors import CorpusError, abridged, require
from spkid_torch.features import FrontEnd, Precomputed
from spkid_torch.models.base import Batch
from spkid_torch.models.labelled import Labelled
from spkid_torch.training import presets
from spkid_torch.training.corpus import Corpus, batches

_PIECE_SECONDS = 1.0


class SpeakerDataModule(L.LightningDataModule):
    """Training, validation and test speech for a `SpeakerModule`.

    Args:
        voices: `{name: audio}`, a folder a speaker, or a manifest. Audio may also be precomputed
            frames, as an array `(frames, dim)` for each clip.
        test: the clips to test, in the same forms, or the fraction or number of each speaker's to
            set aside. By default they are those that a folder or manifest marks, if any.
        features: a preset's name, settings or a `FrontEnd`. By default they are the module's.
        held_out: the share of each speaker's training clips that validates.
        cache: a folder in which to keep the features of files, for later runs.
    """

    def __init__(
        self,
        voices: Voices | Corpus,
        test: Voices | float | None = None,
        *,
        features: presets.Choice | FrontEnd | None = None,
        sample_rate: int | None = None,
        channel: int | None = None,
        held_out: float = 0.2,
        seed: int = 0,
        cache: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__()
        require(0 < held_out < 1, f"held_out={held_out}: must be between 0 and 1")
        self.features, self.channel, self.held_out, self.seed = features, channel, held_out, seed
        self._given = voices if isinstance(voices, Corpus) else None
        self._held: dict[Clip, Source] = {}
        if not isinstance(voices, Corpus):
            self._sides = self._divided(voices, test, sample_rate)
            self._cache = as_path(cache) / "features" if cache and not self._held else None
        self._corpus = self._given

    @property
    def corpus(self) -> Corpus:
        assert self._corpus, "setup has not run"
        return self._corpus

    def setup(self, stage: str | None = None) -> None:
        if self._given:
            return
        module: Any = self.trainer and self.trainer.lightning_module
        features, default = self.features, module.default_features if module else presets.FEATURES
        if features is None and module and module.facts:
            features = module.front_end()
        elif features is None:
            width = next(filter(None, map(frame_width, self._held.values())), None)
            features = Precomputed(width) if width and width > 2 else default  # Not stereo.
        front_end = presets.front_end(features, default)
        known = self._corpus and self._corpus.extractor.front_end.description()
        if known != front_end.description():
            front_end.to(self.trainer.strategy.root_device if self.trainer else "cpu")
            self._corpus = Corpus(
                *self._sides, Extractor(front_end, self.channel), self._cache, self._held
            )

    def divide(self) -> tuple[Labelled, Labelled]:
        """The training speech as a part to fit on and a part to validate on."""
        return self.corpus.held_out(self.held_out, self.seed)

    def train_dataloader(self) -> "Batches":
        """A batch is a step's number, since a step reads all the speech or draws its own."""
        module: Any = self.trainer and self.trainer.lightning_module
        return Batches(range(len(module.plan)))

    def val_dataloader(self) -> "Batches":
        """Whole clips of the training session are too easy to tell settings apart, so are cut."""
        validation = self.divide()[1]
        if self.corpus.one_session:
            validation = validation.cut(
                round(_PIECE_SECONDS / self.corpus.extractor.front_end.hop_seconds)
            )
        return Batches(batches(validation.frames, validation.labels))

    def test_dataloader(self) -> "Batches":
        require(bool(self.corpus.testing), "there are no test clips; give test=0.2, or test=CLIPS")
        return Batches(self.corpus.tests())

    def transfer_batch_to_device(self, batch: Any, device: torch.device, _: int) -> Any:
        if isinstance(batch, Batch):
            return Batch(batch.frames.to(device), batch.labels.to(device))
        return batch

    def _divided(
        self, voices: Voices, test: Voices | float | None, sample_rate: int | None
    ) -> tuple[list[Clip], list[Clip]]:
        def clips(given: Voices, side: Split) -> list[Clip]:
            return [self._clip(*each) for each in named_sources(given, side, sample_rate)]

        if isinstance(test, int | float):
            return split_clips(clips(voices, "train"), train=None, test=test, seed=self.seed)
        if test is None and not isinstance(voices, Mapping):
            every = listed(voices)
            amount = None if any(clip.split for clip in every) else 0
            return split_clips(every, train=None, test=amount, seed=self.seed)
        training, _ = split_clips(clips(voices, "train"), train=None, test=0, seed=self.seed)
        testing = clips(test, "test") if test else []
        if unknown := sorted({c.speaker for c in testing} - {c.speaker for c in training}):
            raise CorpusError(f"{abridged(unknown)}: have test clips but none to train on")
        refuse_shared_audio(training, testing)
        return training, testing

    def _clip(self, speaker: str, source: Source) -> Clip:
        if isinstance(source, Clip):
            return replace(source, speaker=speaker)
        if isinstance(source, str | os.PathLike):
            return Clip(as_path(source), speaker)
        clip = Clip(Path(f"{name_of(source)} {len(self._held):06} of {speaker}"), speaker)
        self._held[clip] = source
        return clip


class Batches:
    """Every rank reads them all, and the kernels share the work out."""

    def __init__(self, items: Sequence[Any]) -> None:
        self.items = items

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.items)

    def state_dict(self) -> dict[str, Any]:
        """The module keeps its own place. These two tell Lightning that resuming is safe."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
