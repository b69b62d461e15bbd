"""Finding directions, and keeping them in few bits so that a background is small enough to ship."""

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from spkid_torch.frames import sent

_STEP = 0.335  # Standard deviations: the best spacing of 16 even levels for normal numbers.
_ITERATIONS = 60


def principal(deviations: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The `count` directions of greatest variance in `(rows, length)`, and the energy along each.

    Orthogonal iteration never waits for a GPU, as `eigh` would. It is slow to part only
    directions of nearly equal variance, which are then treated nearly alike.
    """
    # There are far fewer deviations than dimensions, so their Gram matrix is the one to solve.
    gram = (deviations @ deviations.T).double()
    squared, start = gram @ gram, torch.Generator().manual_seed(0)
    mixes = sent(torch.randn(len(gram), count, generator=start, dtype=gram.dtype), gram.device)
    for _ in range(_ITERATIONS):
        mixes = torch.linalg.qr(squared @ mixes).Q
    energies = torch.linalg.vecdot(mixes, gram @ mixes, dim=0).clamp_min(0)
    return mixes.float().T @ deviations, energies.float()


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
