"""CAM++ (Wang, Zheng, Chen, Cheng and Chen, arXiv 2303.00332), for inference on packed clips.

The layers up to the pooling are `kernels/torch_campplus.py`, which Numba and Triton also fuse.
"""

import numpy as np
import torch
from torch import Tensor

from spkid_torch import kernels
from spkid_torch import weights as published
from spkid_torch.calibration import Calibrator, Fitted
from spkid_torch.devices import no_autocast, quickest_type
from spkid_torch.embedding.campplus_weights import Folded
from spkid_torch.embedding.encoder import Encoder
from spkid_torch.embedding.model import PIECE
from spkid_torch.errors import require
from spkid_torch.frames import Frames, sent
from spkid_torch.kernels import torch_campplus
from spkid_torch.kernels.torch_campplus import BINS


class CAMPlusPlus(Encoder, name="campplus"):
    """Takes Kaldi's 80 log filter banks, and subtracts each clip's mean."""

    longest = PIECE

    def __init__(self, weights: Folded | None = None) -> None:
        """By default with 3D-Speaker's weights, which are downloaded if need be."""
        super().__init__()
        self.weights = weights or Folded.of(torch.load(published.path(), "cpu", weights_only=True))

    @classmethod
    def calibrator(cls) -> Calibrator:
        return Fitted.shipped("campplus")

    @no_autocast()
    def forward(self, frames: Frames, dtype: torch.dtype | None = None) -> Tensor:
        """`dtype` is the type to multiply in: by default bfloat16, where that is quicker."""
        require(frames.dim == BINS, f"features.dim={frames.dim}: CAM++ takes features=fbank")
        dtype = dtype or quickest_type(frames.device)
        moments = kernels.campplus(self.weights, frames.centred(), dtype)
        steps = torch_campplus.steps_of(np.diff(frames.bounds))
        return self._pooled(moments, sent(steps, frames.device))

    def exportable(self, frames: Tensor) -> Tensor:
        return self._pooled(*torch_campplus.exportable(self.weights, frames - frames.mean(0)))

    def _pooled(self, moments: Tensor, steps: Tensor) -> Tensor:
        """The last layer, on each clip's mean and standard deviation."""
        (means, squares), counts = moments.unbind(1), steps.unsqueeze(1)
        variances = (squares - means.square()).clamp_min(0) * counts / (counts - 1).clamp_min(1)
        weight, bias = (self.weights.get_buffer(name)[0] for name in ("last", "last_bias"))
        return torch.addmm(bias, torch.cat([means, variances.sqrt()], 1), weight.squeeze(2).T)
