"""What every feature extractor answers."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from spkid_torch.errors import SettingError
from spkid_torch.frames import Frames
from spkid_torch.parts import Part


class FrontEnd(Part):
    """Turns waveforms into packed frames. A clip's features must not depend on its batch."""

    anchor: Tensor

    def __init__(
        self,
        dim: int,
        sample_rate: int = 16000,
        frame_seconds: float = 0.025,
        hop_seconds: float = 0.01,
        longest_pause: float | None = None,
        speech_margin: float | None = None,
    ) -> None:
        super().__init__()
        self.dim, self.sample_rate, self.longest_pause = dim, sample_rate, longest_pause
        self.frame_seconds, self.hop_seconds = frame_seconds, hop_seconds
        self.speech_margin = speech_margin
        self.register_buffer("anchor", torch.empty(0, dtype=torch.float32), persistent=False)

    @property
    def device(self) -> torch.device:
        return self.anchor.device

    def summary(self) -> dict[str, Any]:
        """Its settings, with the two that every reader wants."""
        return {"dim": self.dim, "sample_rate": self.sample_rate} | self.description()["settings"]

    def forward(self, waveforms: Sequence[Tensor]) -> Frames:
        """Each waveform is `(samples,)`, on the CPU, at full scale 1 and at `sample_rate`."""
        raise NotImplementedError

    def exportable(self, waveform: Tensor) -> Tensor:
        """One clip's `(frames, dim)`, in operations that ONNX has."""
        raise SettingError(f"{self.type_name}: cannot be exported")


class Precomputed(FrontEnd, name="precomputed"):
    """Stands for features that are computed elsewhere. Its models take frames, and no audio."""
