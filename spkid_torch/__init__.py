"""Tells who is speaking, with a neural encoder, supervectors, codebooks or mixtures."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from spkid_torch.errors import AudioError, CorpusError, ModelFileError, SettingError, SpkidError

if TYPE_CHECKING:
    from spkid_torch.audio.clips import Clip
    from spkid_torch.decisions import Match
    from spkid_torch.embedding import Encoder
    from spkid_torch.features import MFCC, FeatureSettings, FrontEnd
    from spkid_torch.frames import Frames
    from spkid_torch.gmm import Mixtures
    from spkid_torch.identifier import Identifier
    from spkid_torch.models.stage import Stage, Training
    from spkid_torch.training.datamodule import SpeakerDataModule
    from spkid_torch.training.fitting import fit
    from spkid_torch.training.module import SpeakerModule
    from spkid_torch.vq import Codebooks

__all__ = [
    "MFCC",
    "AudioError",
    "Clip",
    "Codebooks",
    "CorpusError",
    "Encoder",
    "FeatureSettings",
    "Frames",
    "FrontEnd",
    "Identifier",
    "Match",
    "Mixtures",
    "ModelFileError",
    "SettingError",
    "SpeakerDataModule",
    "SpeakerModule",
    "SpkidError",
    "Stage",
    "Training",
    "fit",
]

_HOMES = {
    "MFCC": "features",
    "FeatureSettings": "features",
    "Frames": "frames",
    "Identifier": "identifier",
    "Match": "decisions",
    "fit": "training.fitting",
    "SpeakerDataModule": "training.datamodule",
    "SpeakerModule": "training.module",
    "Stage": "models.stage",
    "Training": "models.stage",
    "Codebooks": "vq",
    "Mixtures": "gmm",
    "Encoder": "embedding",
    "FrontEnd": "features",
    "Clip": "audio.clips",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `spkid --help` does not wait for torch."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
