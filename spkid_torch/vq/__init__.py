"""Fan and Rosca's vector quantisation: the model, and a file an algorithm."""

from spkid_torch.vq.gvq import GVQ
from spkid_torch.vq.hwd import HWD
from spkid_torch.vq.lbg import LBG
from spkid_torch.vq.model import Codebooks
from spkid_torch.vq.pndm import PNDM

__all__ = ["GVQ", "HWD", "LBG", "PNDM", "Codebooks"]
