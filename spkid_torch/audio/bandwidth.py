"""Telling telephone-band speech that was saved at a higher sample rate."""

import numpy as np

# Bands in hundreds of hertz, which are the bins of a 10 ms block. The gap between them is where
# resamplers roll off.
_TELEPHONE = slice(20, 34)
_ABOVE = slice(48, 70)
_SURELY, _LIKELY = -45, -36  # Decibels.
_BLOCKS = 16


def is_narrowband(blocks: np.ndarray, surely: bool = True) -> bool:
    """Whether even the brightest of the `(blocks, 10 ms)` have nothing above the telephone band.

    A clip that would be refused for it must be so `surely`.
    """
    if blocks.shape[1] // 2 <= _ABOVE.start:
        return False
    if not surely:
        return treble(blocks) < _LIKELY
    # A clip of under two seconds may be all vowels, so it needs up to 25 dB more proof.
    return treble(blocks) < _SURELY - 25 * max(1 - len(blocks) / 200, 0)


def treble(blocks: np.ndarray) -> float:
    """Decibels by which the brightest blocks are stronger above the telephone band than in it."""
    blocks = blocks[:: len(blocks) // 1000 + 1]
    energy = np.einsum("ij,ij->i", blocks, blocks)
    likeness = np.einsum("ij,ij->i", blocks[:, 1:], blocks[:, :-1])
    # Fricatives change fastest from sample to sample. So does hiss, but it is faint.
    brightness = (energy - likeness) / (energy + 0.01 * energy.max())
    brightest = blocks[np.argsort(brightness)[-_BLOCKS:]]
    spectra = np.abs(np.fft.rfft(brightest * np.hanning(blocks.shape[1]))) ** 2 + 1e-20
    ratios = spectra[:, _ABOVE].mean(axis=1) / spectra[:, _TELEPHONE].mean(axis=1)
    # Not the very top: a click or a splice fills the whole band for a block.
    return float(10 * np.log10(np.sort(ratios)[len(ratios) * 3 // 4]))
