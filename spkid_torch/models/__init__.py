"""Modules that hold all speakers and score packed frames."""

from spkid_torch.models.base import FrameModel, SpeakerModel
from spkid_torch.models.codebooks import Codebooks
from spkid_torch.models.mixtures import Mixtures

KINDS: dict[str, type[SpeakerModel]] = {model.kind: model for model in (Codebooks, Mixtures)}

__all__ = ["KINDS", "Codebooks", "FrameModel", "Mixtures", "SpeakerModel"]
