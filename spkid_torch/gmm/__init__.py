"""Hong and Kwong's Gaussian mixtures: the model, and a file an algorithm."""

from spkid_torch.gmm.em import EM
from spkid_torch.gmm.mmd import MMD
from spkid_torch.gmm.model import Mixtures

__all__ = ["EM", "MMD", "Mixtures"]
