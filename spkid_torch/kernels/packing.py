"""How a lane holds a network's channels: two bfloat16 where the processor multiplies those, and
else one float32.
"""

import numpy as np
import torch
from numba import njit

from spkid_torch.kernels import lanes
from spkid_torch.kernels.lanes import BFLOAT16, Lanes, halves, high_half, load, low_half, store

DTYPE, PACK = (torch.bfloat16, 2) if BFLOAT16 else (torch.float32, 1)

multiply_add_packed = lanes.multiply_add_halves if BFLOAT16 else lanes.multiply_add


@njit(forceinline=True)
def load_two(x: np.ndarray, channel: int, column: int) -> tuple[Lanes, Lanes]:
    """An even channel and the next."""
    if BFLOAT16:
        both = load(x, channel >> 1, column)
        return low_half(both), high_half(both)
    return load(x, channel, column), load(x, channel + 1, column)


@njit(forceinline=True)
def store_two(x: np.ndarray, channel: int, column: int, first: Lanes, second: Lanes) -> None:
    if BFLOAT16:
        store(x, channel >> 1, column, halves(first, second))
    else:
        store(x, channel, column, first)
        store(x, channel + 1, column, second)


@njit(forceinline=True)
def spread(x: Lanes) -> Lanes:
    """One channel as the sum of a lane's parts. Two halves keep 16 bits of it."""
    return halves(x - high_half(x), high_half(x)) if BFLOAT16 else x
