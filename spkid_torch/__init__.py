"""Speaker identification with VQ codebooks, Gaussian mixtures and supervectors."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from spkid_torch.errors import AudioError, CorpusError, ModelFileError, SettingError, SpkidError

if TYPE_CHECKING:
    from spkid_torch.features import MFCC, FeatureSettings
    from spkid_torch.frames import Frames
    from spkid_torch.identifier import Identifier, Match

__all__ = [
    "MFCC",
    "AudioError",
    "CorpusError",
    "FeatureSettings",
    "Frames",
    "Identifier",
    "Match",
    "ModelFileError",
    "SettingError",
    "SpkidError",
]

_HOMES = {
    "MFCC": "features",
    "FeatureSettings": "features",
    "Frames": "frames",
    "Identifier": "identifier",
    "Match": "identifier",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `spkid --help` does not wait for torch."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
