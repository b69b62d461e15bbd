"""What every encoder answers, and the stage that enrols the training speakers on one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import normalize

from spkid_torch.calibration import Calibrator
from spkid_torch.embedding.model import EmbeddingModel
from spkid_torch.embedding.scoring import Cosine
from spkid_torch.errors import SettingError
from spkid_torch.frames import Frames, sent
from spkid_torch.models.stage import Report, Stage, Training
from spkid_torch.parts import Part
from spkid_torch.settings import check


class Encoder(Part):
    """Turns frames into embeddings, by way of statistics that add up over a speaker's clips.

    A subclass needs only `forward`. Its statistics are then length-weighted unit vectors.
    """

    longest: ClassVar[int | None] = None
    """The most frames that it takes at once. Longer utterances are cut, and their parts added."""

    @classmethod
    def calibrator(cls) -> Calibrator:
        """One that was fitted to its cosines. By default there is no threshold."""
        return Calibrator()

    def forward(self, frames: Frames) -> Tensor:
        """An embedding for each utterance, `(utterances, length)`."""
        return self.embed(self.statistics(frames))

    def statistics(self, frames: Frames) -> Tensor:
        """A row for each utterance."""
        utterances, bounds = frames.cut(self.longest or len(frames.values))
        pieces = Frames.between(frames.values, bounds)
        lengths = pieces.lengths.float().unsqueeze(1)
        rows = torch.cat([lengths, lengths * normalize(self(pieces).float())], 1)
        totals = rows.new_zeros(len(frames), rows.shape[1])
        return totals.index_add_(0, sent(utterances, rows.device), rows)

    def embed(self, statistics: Tensor) -> Tensor:
        """Unit vectors, `(rows, length)`."""
        return normalize(statistics[:, 1:])

    def exportable(self, frames: Tensor) -> Tensor:
        """One clip's embedding `(1, length)`, in operations that ONNX has."""
        raise SettingError(
            f"{self.type_name} cannot be exported; CAM++, codebooks and mixtures can"
        )

    def lengths(self, statistics: Tensor) -> Tensor:
        """The number of frames behind each row."""
        return statistics[:, 0]

    def pauses(self, statistics: Tensor) -> Tensor:
        """How far each row's share of quiet frames lies above the norm, if it can tell."""
        return statistics.new_zeros(len(statistics))

    @classmethod
    def stage(cls, settings: Mapping[str, Any], group: str) -> Stage:
        """What a recipe runs where one of its stages names this class."""
        check(cls, settings, group)
        return Embed(cls, settings)


@dataclass(frozen=True)
class Embed(Stage):
    """Enrols the training speakers on a ready-made encoder, for scoring by cosine."""

    encoder: type[Encoder]
    settings: Mapping[str, Any]

    def calibrator(self) -> Calibrator:
        return self.encoder.calibrator()

    def step(self, training: Training, index: int) -> Report:
        with torch.random.fork_rng([]):  # Any random weights are the same on every rank.
            torch.default_generator.manual_seed(training.seed)
            encoder = self.encoder(**self.settings)
        model = EmbeddingModel(encoder, Cosine()).to(training.speech.frames.device)
        model.take_in(training.speech)
        training.model = model
        return {}
