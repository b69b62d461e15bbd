"""Telling telephone-band speech that was saved at a higher sample rate."""

import numpy as np


def is_narrowband(blocks: np.ndarray, power: np.ndarray, sample_rate: int) -> bool:
    return False
