"""Speech as it would sound in other conditions, for testing and for augmentation, on any device."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.fft import irfft, rfft, rfftfreq

from spkid_torch.audio.clips import as_path
from spkid_torch.audio.decoding import is_audio, read_audio
from spkid_torch.audio.streams import UnusableError
from spkid_torch.errors import AudioError, require

NAMES = "clean", "short", "noise", "room", "telephone", "no_bass", "anywhere"

_DECAY_SECONDS = 0.15, 0.8  # For a simulated echo to fall by 60 dB.
_ECHO_DB = -12, 3  # Beside the direct sound.
_RIPPLES = 8


@dataclass(frozen=True)
class Conditions:
    """`anywhere` is a random microphone, most often with an echo and noise at a random level.

    `line` is a random telephone line, for the telephone band's enrolments.
    """

    seconds: float = 1.0
    """What `short` keeps, from the middle."""
    snr: float = 15.0
    """The decibels by which speech is louder than the noise of `noise` and `room`."""
    rooms: Sequence[Path] = ()
    """Files of impulse responses. Without any they are simulated, as `sounds` are."""
    sounds: Sequence[Path] = ()

    @classmethod
    def of(
        cls, rooms: str | None, sounds: str | None, seconds: float = 1.0, snr: float = 15.0
    ) -> "Conditions":
        """From folders, at any depth."""
        found = [
            sorted(f for f in as_path(p).rglob("[!.]*.*") if is_audio(f)) if p else []
            for p in (rooms, sounds)
        ]
        for folder, files in zip((rooms, sounds), found, strict=True):
            require(bool(files or not folder), f"{folder}: holds no recordings; check the path")
        return cls(seconds, snr, *found)

    def __post_init__(self) -> None:
        require(self.seconds >= 0.25, f"conditions.seconds={self.seconds}: must be 0.25 or more")
        require(abs(self.snr) <= 100, f"conditions.snr={self.snr}: must be from -100 to 100")

    def apply(self, name: str, samples: Tensor, rate: int, seed: object) -> Tensor:
        """`(samples,)` in a condition, at the same peak. The `seed` may be a clip's name."""
        random = np.random.default_rng(zlib.crc32(f"{name} {seed}".encode(errors="replace")))
        x, count = samples, len(samples)
        if name == "short":
            first = max(count - round(self.seconds * rate), 0) // 2
            return x[first : first + round(self.seconds * rate)]
        if name in ("telephone", "line"):
            return _at_peak(_call(x, rate, int(random.integers(3, 7)) if name == "line" else 5), x)
        size = 1 << (count + rate).bit_length()
        hertz = rfftfreq(size, 1 / rate, device=x.device, dtype=x.dtype)

        def filtered(x: Tensor, gains: Tensor) -> Tensor:
            return irfft(rfft(x, size) * gains, size)[:count]

        anywhere = name == "anywhere"
        if name == "room" or (anywhere and random.random() < 0.7):
            x = filtered(x, rfft(self._response(rate, random).to(x), size))
        if name in ("noise", "room") or (anywhere and random.random() < 0.75):
            noise = self._sound(count, rate, random).to(x)
            if not self.sounds:  # From a hiss to a rumble.
                tilt = (1 + hertz / 100) ** -random.uniform(0, 1.2)
                noise = filtered(noise, tilt * _colour(hertz, 4, random))
            snr = random.uniform(8, 35) if anywhere else self.snr
            x = x + noise * (x.std() / noise.std().clamp_min(1e-12) * 10 ** (-snr / 20))
        if anywhere:
            bass = _high_pass(hertz, random.uniform(100, 450), 2) if random.random() < 0.3 else 1
            x = filtered(x, bass * _colour(hertz, random.uniform(0, 5), random))
        if name == "no_bass":
            x = filtered(x, _high_pass(hertz, 300, 4))
        return _at_peak(x, samples)

    def _response(self, rate: int, random: np.random.Generator) -> Tensor:
        """From the direct sound on, so that the speech is not delayed."""
        if self.rooms:
            response = _samples(self.rooms[int(random.integers(len(self.rooms)))], rate)
            return response[max(int(response.abs().argmax()) - rate // 1000, 0) :][:rate]
        length = int(random.uniform(*_DECAY_SECONDS) * rate)
        tail = random.standard_normal(length) * np.logspace(0, -3, length)
        tail *= 10 ** (random.uniform(*_ECHO_DB) / 20) / np.linalg.norm(tail)
        return torch.from_numpy(np.append(1, tail))

    def _sound(self, count: int, rate: int, random: np.random.Generator) -> Tensor:
        if not self.sounds:
            return torch.from_numpy(random.standard_normal(count, np.float32))
        sound = _samples(self.sounds[int(random.integers(len(self.sounds)))], rate)
        return sound.roll(int(random.integers(len(sound)))).repeat(-(-count // len(sound)))[:count]


class Condition(NamedTuple):
    """One condition. Each clip meets a room and a sound of its own, which the `seed` changes."""

    name: str
    conditions: Conditions
    seed: str = ""


def _call(x: Tensor, rate: int, order: int) -> Tensor:
    """G.711: 300 to 3,400 Hz, in 8 bits of μ-law at 8 kHz. `order` is that of the bass's slope."""
    seconds = -(-(len(x) + rate // 20) // rate)
    gains = _passband(seconds, order, x.device)
    x8 = irfft(rfft(x, seconds * rate)[: len(gains)] * gains, seconds * 8000)
    levels = torch.log1p(x8.abs() * (128 / x8.abs().max().clamp_min(1e-12)))
    step = math.log(256) / 127
    x8 = levels.div_(step).round_().mul_(step).expm1_().copysign_(x8)
    return irfft(rfft(x8)[: 3900 * seconds], seconds * rate)[: len(x)]


@lru_cache(64)
def _passband(seconds: int, order: int, device: torch.device) -> Tensor:
    hertz = torch.arange(4000 * seconds, dtype=torch.float32, device=device) / seconds
    return (_high_pass(hertz, 300, order) * (1 + (hertz / 3400) ** 32).rsqrt()).to(torch.complex64)


def _at_peak(x: Tensor, like: Tensor) -> Tensor:
    return x * (like.abs().max() / x.abs().max().clamp_min(1e-12))


@lru_cache(512)
def _samples(path: Path, rate: int) -> Tensor:
    """A minute at most."""
    try:
        return torch.from_numpy(read_audio(path, rate, lowest=0).samples[: 60 * rate].copy())
    except UnusableError as error:
        raise AudioError(f"{path}: {error}") from error


def _high_pass(hertz: Tensor, corner: float, order: int) -> Tensor:
    """Butterworth's gains."""
    return (1 + (corner / hertz.clamp_min(1)) ** (2 * order)).rsqrt()


def _colour(hertz: Tensor, decibels: float, random: np.random.Generator) -> Tensor:
    """Gains that ripple smoothly along the mel scale."""
    orders, mels = np.arange(1, _RIPPLES + 1), torch.log1p(hertz / 700)
    heights = decibels * random.standard_normal(_RIPPLES) / np.sqrt(orders)
    curve = np.cos(np.outer(np.linspace(0, np.pi, 2048), orders)) @ heights
    return torch.from_numpy(10 ** (curve / 20)).to(hertz)[(2047 * mels / mels[-1]).long()]
