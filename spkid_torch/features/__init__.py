"""Waveforms to feature vectors, on any device."""

from spkid_torch.features.base import FrontEnd, Precomputed
from spkid_torch.features.mfcc import MFCC
from spkid_torch.features.settings import FeatureSettings

__all__ = ["MFCC", "FeatureSettings", "FrontEnd", "Precomputed"]
