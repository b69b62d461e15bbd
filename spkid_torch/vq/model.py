"""Vector quantisation codebooks (Fan and Rosca)."""

from torch import Tensor

from spkid_torch.kernels import Form
from spkid_torch.models.frame_model import FrameModel


class Codebooks(FrameModel, name="codebooks"):
    """A codebook a speaker. The score is minus the mean distortion `e_k` of Equation 1."""

    codes: Tensor
    """C, `(speakers, size, dim)`."""
    weights: Tensor
    """w: `(dim,)` for the plain and heuristic distances, and the codes' shape for PNDM."""
    origin: Tensor
    """`(dim,)`: the training frames' mean. It affects rounding only."""

    def __init__(self, codes: Tensor, weights: Tensor, origin: Tensor) -> None:
        super().__init__(codes=codes.float(), weights=weights.float(), origin=origin.float())

    @property
    def speakers(self) -> int:
        return len(self.codes)

    def form(self) -> Form:
        return Form.quadratic(self.origin, self.codes, self.weights, 0.0, soft=False)
