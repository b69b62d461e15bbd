"""Seeded source-filter voices: a corpus for trying the tools, which says nothing of accuracy."""

import io
from functools import lru_cache
from pathlib import Path

import numpy as np
import soundfile
from numpy.lib.stride_tricks import sliding_window_view

from spkid_torch.audio.clips import Clip, Location, as_path
from spkid_torch.corpora import checked
from spkid_torch.errors import require

SAMPLE_RATE = 16000

_VERSION = 4  # Part of the folder's name: raise it whenever the voices change.
_MOST_HOURS = 200
_HOP = 256
_HERTZ = np.fft.rfftfreq(2 * _HOP, 1 / SAMPLE_RATE)
_WINDOW = np.sin(np.pi * (np.arange(2 * _HOP) + 0.5) / (2 * _HOP)).astype(np.float32)
_FORMANTS = np.array(  # Hertz: eight vowels, then two fricatives.
    [
        [270, 2290, 3010, 3700, 4700, 6200],
        [390, 1990, 2550, 3600, 4600, 6100],
        [530, 1840, 2480, 3500, 4500, 6000],
        [660, 1720, 2410, 3500, 4500, 6000],
        [730, 1090, 2440, 3400, 4400, 5900],
        [570, 840, 2410, 3400, 4400, 5900],
        [300, 870, 2240, 3300, 4300, 5800],
        [490, 1350, 1690, 3300, 4300, 5800],
        [1800, 2600, 3200, 4200, 5200, 6400],
        [3600, 4400, 5000, 5800, 6400, 7000],
    ]
)
_VOICED = np.arange(len(_FORMANTS)) < 8
_ACCENT = 0.03  # How far a speaker's formants lie from the typical ones, as a fraction.
_SLOPPINESS = 0.045  # How far each spoken phone's lie from the speaker's.


def read(
    store: Location,
    speakers: int = 20,
    clips: int = 10,
    seconds: float = 3,
    seed: int = 0,
    path: None = None,
) -> list[Clip]:
    """List `clips` clips of each speaker, first writing under `store` any that are not there."""
    require(path is None, f"data.path={path}: say what it is, with data=folder or data=manifest")
    for key, count, least in ("speakers", speakers, 1), ("clips", clips, 1), ("seed", seed, 0):
        require(
            isinstance(count, int) and count >= least,
            f"data.{key}={count} is impossible; give a whole number from {least} up",
        )
    require(
        isinstance(seconds, int | float) and 0.25 <= seconds <= 600,
        f"data.seconds={seconds} is impossible; give 0.25 to 600",
    )
    require(
        speakers * clips * seconds <= _MOST_HOURS * 3600,
        f"data.speakers={speakers}: that is over {_MOST_HOURS} hours of speech; ask for less",
    )
    # A clip does not depend on the counts, so corpora of any size share their files.
    folder = as_path(store) / f"v{_VERSION}-seed{seed}-{seconds:g}s"
    corpus = []
    for speaker in range(speakers):
        name = f"synthetic-{speaker:03}"
        for clip in range(clips):
            file = folder / name / f"{clip:03}.wav"
            if checked.read(file) is None:
                _write(file, waveform(speaker, clip, seconds, seed))
            corpus.append(Clip(file, name))
    return corpus


def waveform(speaker: int, clip: int = 0, seconds: float = 3, seed: int = 0) -> np.ndarray:
    """Return float32 `(samples,)` at `SAMPLE_RATE`: random phones in the speaker's voice."""
    pitch, formants, tilt = _voice(speaker, seed)
    random = np.random.default_rng([seed, speaker, clip + 1])
    length = round(seconds * SAMPLE_RATE)
    frames = length // _HOP + 2

    durations = random.integers(4, 12, frames // 4 + 1)  # Frames a phone.
    spoken = np.repeat(np.arange(len(durations)), durations)[:frames]
    phones = random.integers(len(_FORMANTS), size=spoken[-1] + 1)
    targets = formants[phones] * np.exp(random.normal(0, _SLOPPINESS, (len(phones), 6)))
    envelopes = _envelopes(targets, tilt + random.normal(0, 0.05))
    envelopes *= np.where(_VOICED[phones], 1, 0.3)[:, None]
    envelopes *= np.exp(random.normal(0, 0.3, (len(phones), 1)))

    voiced = np.repeat(_VOICED[phones][spoken], _HOP)
    source = _source(np.pad(voiced, (_HOP // 2, _HOP // 2), "edge"), pitch, random)
    samples = _filter(source, envelopes.astype(np.float32)[spoken])[:length]
    samples *= 0.5 / np.abs(samples).max()
    return samples + 0.002 * (random.random(length, np.float32) - 0.5)


@lru_cache(maxsize=1)
def _voice(speaker: int, seed: int) -> tuple[float, np.ndarray, float]:
    """The speaker's pitch in hertz, formants `(phones, 6)` and spectral tilt."""
    random = np.random.default_rng([seed, speaker, 0])
    size = random.uniform(-1, 1)  # A longer vocal tract goes with a lower voice.
    pitch = 150 * np.exp(-0.3 * size + random.normal(0, 0.08))
    formants = _FORMANTS * np.exp(-0.06 * size + random.normal(0, _ACCENT, _FORMANTS.shape))
    return pitch, formants, random.uniform(0.7, 1.1)


def _envelopes(formants: np.ndarray, tilt: float) -> np.ndarray:
    """Magnitudes `(phones, bins)` of parallel resonators at `(phones, 6)` hertz."""
    centres = formants[:, :, None]
    peaks = 1 / (1 + ((_HERTZ - centres) / (50 + 0.03 * centres)) ** 2)
    envelopes = peaks.sum(axis=1) * (1 + _HERTZ / 500) ** -tilt
    return envelopes / np.linalg.norm(envelopes, axis=1, keepdims=True)


def _source(voiced: np.ndarray, pitch: float, random: np.random.Generator) -> np.ndarray:
    """Glottal pulses with some breath where `voiced` is true, and noise elsewhere."""
    knots = np.arange(0, len(voiced) + 4000, 4000)
    melody = pitch * np.exp(random.normal(0, 0.05) + random.normal(0, 0.08, len(knots)))
    cycles = np.cumsum(melody) * 4000 / SAMPLE_RATE
    pulses = np.interp(np.arange(cycles[0], cycles[-1]), cycles, knots).astype(int)
    pulses = pulses[pulses < len(voiced)]
    source = random.random(len(voiced), np.float32) - 0.5
    source[voiced] *= 0.15
    source[pulses[voiced[pulses]]] += 3
    return source


def _filter(source: np.ndarray, envelopes: np.ndarray) -> np.ndarray:
    """Shape each half-overlapping frame by its envelope, and add the frames up again."""
    frames = sliding_window_view(source, 2 * _HOP)[::_HOP] * _WINDOW
    shaped = np.fft.irfft(np.fft.rfft(frames) * envelopes) * _WINDOW
    return (shaped[:-1, _HOP:] + shaped[1:, :_HOP]).ravel()


def _write(path: Path, samples: np.ndarray) -> None:
    encoded = io.BytesIO()  # soundfile's callbacks would swallow the error of a full disk.
    soundfile.write(encoded, samples, SAMPLE_RATE, "PCM_16", format="WAV")
    with checked.writing(path) as write:  # Readers of WAV pass over the checksum at its end.
        write(encoded.getbuffer())
