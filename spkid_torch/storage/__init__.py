"""The model file, and the migrations of its earlier formats."""

from spkid_torch.storage.file import FORMAT_VERSION, checksum, load, save
from spkid_torch.storage.stored import Band, Speaker, Stored

__all__ = ["FORMAT_VERSION", "Band", "Speaker", "Stored", "checksum", "load", "save"]
