"""Modules that hold all speakers and score packed frames."""

from spkid_torch.models.base import FrameModel, SpeakerModel
from spkid_torch.models.codebooks import Codebooks
from spkid_torch.models.mixtures import Mixtures
from spkid_torch.models.supervectors import Supervectors

KINDS: dict[str, type[SpeakerModel]] = {
    model.kind: model for model in (Codebooks, Mixtures, Supervectors)
}

__all__ = ["KINDS", "Codebooks", "FrameModel", "Mixtures", "SpeakerModel", "Supervectors"]
