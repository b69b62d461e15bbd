"""Simulated rooms to test in. They share no code with those that a background learns from."""

import zlib
from typing import NamedTuple

import numpy as np
import soundfile
from scipy import signal

from spkid_torch.audio.clips import Clip


class Room(NamedTuple):
    decay_seconds: float
    noise_db: float
    band: tuple[float, float] = (20, 7900)
    """The microphone's, in hertz."""

    def hear(self, clip: Clip) -> tuple[np.ndarray, int]:
        """Each clip has its own echoes, as if spoken from another seat."""
        samples, rate = soundfile.read(clip.path)
        random = np.random.default_rng(zlib.crc32(clip.path.name.encode()))
        if length := int(self.decay_seconds * rate):
            echoes = random.laplace(size=length) * np.logspace(0, -3, length)
            echoes[: rate // 200] = 0
            samples += signal.fftconvolve(samples, 0.7 * echoes / np.linalg.norm(echoes))[
                : len(samples)
            ]
        noise = signal.lfilter([1], [1, -0.9], random.standard_normal(len(samples)))
        samples += noise * (samples.std() / noise.std() * 10 ** (self.noise_db / 20))
        return signal.sosfilt(
            signal.butter(1, self.band, "band", fs=rate, output="sos"), samples
        ), rate


ROOMS = {
    "noise 15 dB down": Room(0, -15),
    "an echo of 0.5 s": Room(0.5, -35),
    "some of both, and a small microphone": Room(0.35, -22, (300, 4000)),
}
