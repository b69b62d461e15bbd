"""Gaussian mixtures with diagonal covariances (Hong and Kwong)."""

import torch
from torch import Tensor

from spkid_torch.kernels import Form
from spkid_torch.models.frame_model import FrameModel


class Mixtures(FrameModel, name="mixtures"):
    """A mixture a speaker. The score is the log of Equation 2, divided by the frame count."""

    weights: Tensor
    """c, `(speakers, size)`."""
    means: Tensor
    """μ, `(speakers, size, dim)`."""
    variances: Tensor
    """Σ's diagonal, `(speakers, size, dim)`."""
    origin: Tensor
    """`(dim,)`: the training frames' mean. It affects rounding only."""

    def __init__(self, weights: Tensor, means: Tensor, variances: Tensor, origin: Tensor) -> None:
        super().__init__(
            weights=weights.float(),
            means=means.float(),
            variances=variances.float(),
            origin=origin.float(),
        )

    @property
    def speakers(self) -> int:
        return len(self.means)

    def form(self) -> Form:
        constant = self.weights.log() - 0.5 * (2 * torch.pi * self.variances).log().sum(-1)
        return Form.quadratic(self.origin, self.means, 0.5 / self.variances, constant, soft=True)
