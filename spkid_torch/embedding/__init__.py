"""Encoders, scorers, and the one model that enrols speakers on any of them."""

from spkid_torch.embedding.campplus import CAMPlusPlus
from spkid_torch.embedding.channel import Channel
from spkid_torch.embedding.encoder import Encoder
from spkid_torch.embedding.map import MAP
from spkid_torch.embedding.model import EmbeddingModel
from spkid_torch.embedding.onnx import OnnxEncoder
from spkid_torch.embedding.ubm import UBM

__all__ = ["MAP", "UBM", "CAMPlusPlus", "Channel", "EmbeddingModel", "Encoder", "OnnxEncoder"]
