"""Finding digital silence and long pauses from the power of 10 ms blocks."""

import numpy as np

BLOCKS_A_SECOND = 100

_DYNAMIC_RANGE = 1e-9  # No room is 90 dB quieter than the speech in it.
_SMOOTHING = 10  # Blocks over which steady noise is steady.


def sounding(blocks: np.ndarray, power: np.ndarray, step: float, exact: bool) -> np.ndarray:
    """Which blocks hold more than zeros, a constant, or dither of one quantisation step."""
    sound = power > 1.01 * step**2
    if exact and not sound.all():  # A very quiet room has as little power, but a wider range.
        sound[~sound] = np.ptp(blocks[~sound], axis=1) > 2.5 * step
    return sound & (power > _DYNAMIC_RANGE * power.max())


def outside_long_pauses(power: np.ndarray, longest: int) -> np.ndarray:
    """Which blocks remain when each pause is cut down to `longest` blocks, taken at its edges."""
    keep = np.ones(len(power), bool)
    if len(power) <= max(longest, _SMOOTHING):
        return keep
    quiet = np.concatenate([[False], _quiet(power), [False]])
    pauses = np.flatnonzero(quiet[1:] != quiet[:-1]).reshape(-1, 2)
    for start, end in pauses[pauses[:, 1] - pauses[:, 0] > longest]:
        keep[start + longest // 2 : end - (longest + 1) // 2] = False
    return keep


def _quiet(power: np.ndarray) -> np.ndarray:
    """Which blocks are near the noise floor. Without louder ones there is no floor to speak of."""
    decibels = 10 * np.log10(np.convolve(power, np.ones(_SMOOTHING), "same"))
    ranked = np.sort(decibels)
    floor = ranked[len(ranked) // 10]
    contrast = ranked[-1] - floor
    if contrast < 6:
        return np.zeros(len(power), bool)
    return decibels < floor + min(max(contrast / 4, 3), 10)
