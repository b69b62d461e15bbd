"""Speech as it would sound in a random room, through a random microphone."""

import numpy as np
from scipy import fft

_ECHOING, _NOISY = 0.6, 0.75  # The shares of the rooms.
_DECAY_SECONDS = 0.15, 0.8  # For an echo to fall by 60 dB.
_ECHO_DB = -12, 3  # Beside the direct sound.
_NOISE_DB = -35, -8  # Beside the speech.
_MICROPHONE_DB, _NOISE_COLOUR_DB = 5, 4
_RIPPLES = 8


def in_a_room(samples: np.ndarray, sample_rate: int, random: np.random.Generator) -> np.ndarray:
    """Echo, colour and noise for float32 `(samples,)`, whose length and level stay."""
    size = fft.next_fast_len(len(samples) + sample_rate, real=True)
    hertz = fft.rfftfreq(size, 1 / sample_rate)
    spectrum = fft.rfft(samples, size) * _colour(hertz, random.uniform(0, _MICROPHONE_DB), random)
    if random.random() < _ECHOING:
        spectrum *= fft.rfft(_response(sample_rate, random), size)
    heard = fft.irfft(spectrum, size)[: len(samples)]
    if random.random() < _NOISY:
        tilt = (1 + hertz / 100) ** -random.uniform(0, 1.2)  # From a hiss to a rumble.
        white = fft.rfft(random.standard_normal(size))
        noise = fft.irfft(white * tilt * _colour(hertz, _NOISE_COLOUR_DB, random), size)
        level = heard.std() * _gain(random.uniform(*_NOISE_DB))
        heard += noise[: len(heard)] * (level / noise.std())
    return (heard * (samples.std() / heard.std())).astype(np.float32)


def _response(sample_rate: int, random: np.random.Generator) -> np.ndarray:
    """The direct sound, and then noise that dies away."""
    length = int(random.uniform(*_DECAY_SECONDS) * sample_rate)
    response = random.standard_normal(length) * _gain(np.linspace(0, -60, length))
    response *= _gain(random.uniform(*_ECHO_DB)) / np.linalg.norm(response)
    response[0] = 1
    return response


def _colour(hertz: np.ndarray, decibels: float, random: np.random.Generator) -> np.ndarray:
    """Gains that ripple smoothly along the mel scale."""
    orders, angles = np.arange(1, _RIPPLES + 1), np.linspace(0, np.pi, 128)
    heights = decibels * random.standard_normal(_RIPPLES) / np.sqrt(orders)
    mels = np.log1p(hertz / 700)
    gains = _gain(np.cos(np.outer(angles, orders)) @ heights)
    return np.interp(np.pi * mels / mels[-1], angles, gains)


def _gain(decibels: float | np.ndarray) -> np.ndarray:
    return np.power(10, decibels / 20)
