"""Unit vectors in few bits, which keeps a background small enough to ship."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

_STEP = 0.335  # Standard deviations: the best spacing of 16 even levels for normal numbers.


def quantised(vectors: Tensor) -> Tensor:
    """The directions of `(rows, length)` as int8, for vectors with a few large numbers."""
    return (127 * normalize(vectors, torch.inf)).round().to(torch.int8)


def packed(vectors: Tensor) -> Tensor:
    """The directions of `(rows, length)` in four bits a number, for numbers of one scale."""
    length = vectors.shape[1]
    levels = (normalize(vectors) * (length**0.5 / _STEP) + 8).clamp_(0, 15).to(torch.uint8)
    high, low = pad(levels, (0, length % 2)).tensor_split(2, 1)
    return high << 4 | low


def unpacked(codes: Tensor, length: int) -> Tensor:
    """Unit vectors `(rows, length)`."""
    return normalize(torch.cat([codes >> 4, codes & 15], 1)[:, :length].float() - 7.5)
