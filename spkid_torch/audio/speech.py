"""From any source to the samples that features are computed from."""

import hashlib
import zlib
from dataclasses import dataclass, replace

import numpy as np
import torch

from spkid_torch.audio import silence
from spkid_torch.audio.bandwidth import is_narrowband
from spkid_torch.audio.decoding import Audio, Gap, Source, name_of, read_audio
from spkid_torch.audio.silence import BLOCKS_A_SECOND
from spkid_torch.audio.streams import UnusableError
from spkid_torch.errors import AudioError, TooLittleSoundError

PEAK = 0.5

_BLOCKS_AT_ONCE = 1 << 14


@dataclass(frozen=True)
class Speech:
    """The sound in a clip, as whole 10 ms blocks of `sample_rate // 100` samples.

    Attributes:
        samples: float32 `(samples,)`, without DC and scaled to a peak of `PEAK`.
        blocks: `(blocks,)`, when each block began, in 10 ms, before anything was cut out.
            The gaps in a container count, although they take no samples.
        narrowband: the content is telephone-band, although the sample rate has room for more.
        digest: a hash of the decoded samples, whatever lossless format held them.
    """

    samples: np.ndarray
    blocks: np.ndarray
    narrowband: bool
    digest: str

    def only(self, kept: np.ndarray | slice) -> "Speech":
        """These of its blocks, at the same peak."""
        blocks = self.samples.reshape(len(self.blocks), -1)[kept]
        blocks = blocks * (PEAK / max(_peak(blocks), 1e-9))
        return replace(self, samples=blocks.ravel(), blocks=self.blocks[kept])


def load_speech(
    source: Source,
    sample_rate: int,
    *,
    channel: int | None = None,
    longest_pause: float | None = None,
    shortest: float = 0.25,
    telephone: bool = False,
) -> Speech:
    """Decode a clip and cut out its digital silence, or raise an `AudioError` that names it.

    Args:
        source: a path, a `Clip`, or a waveform with its sample rate.
        sample_rate: the result's, in hertz. A source below it is refused.
        channel: the one to take, counted from 0. None mixes them all.
        longest_pause: the seconds to which longer pauses are cut down. None keeps them.
        shortest: the fewest seconds of sound that are accepted.
        telephone: whether the model takes telephone audio, and so any rate from 8 kHz.
    """
    try:
        audio = read_audio(source, sample_rate, channel, 8000 if telephone else None)
        return _speech_in(audio, sample_rate, longest_pause, shortest, telephone)
    except TooLittleSoundError as error:
        raise TooLittleSoundError(f"{name_of(source)}: {error}") from None
    except UnusableError as error:
        raise AudioError(f"{name_of(source)}: {error}") from error


def frame_width(source: object) -> int | None:
    """The dimension of a source that may be precomputed frames: a matrix without a sample rate."""
    shape: tuple[int, ...] = getattr(source, "shape", ())
    return shape[1] if len(shape) == 2 else None


def load_frames(source: Source, dim: int) -> Speech:
    """Precomputed frames, which stand where the samples would."""
    if frame_width(source) != dim:
        raise AudioError(
            f"{name_of(source)}: the model was trained on precomputed frames;"
            f" give an array of shape (frames, {dim})"
        )
    values = torch.as_tensor(source).detach().to("cpu", torch.float32).numpy().copy()
    if not (len(values) and np.isfinite(values).all()):
        raise AudioError("frames: are empty or not finite; give at least one, without NaN")
    return Speech(values, np.arange(len(values)), False, _digest(values.ravel()))


def _speech_in(
    audio: Audio, sample_rate: int, longest_pause: float | None, shortest: float, telephone: bool
) -> Speech:
    """Works in place on the audio, which may be hours long."""
    digest = _digest(audio.samples)
    size = sample_rate // BLOCKS_A_SECOND
    count = len(audio.samples) // size
    if not count:
        raise _too_short(len(audio.samples) / sample_rate, shortest)
    blocks = audio.samples[: count * size].reshape(count, size)

    level = _peak(blocks)
    # A loud signal of few values, such as a square wave, is not dither: 8 bits are the coarsest.
    step = min(audio.step, 2.0**-7 * max(level, 1))
    if not 1e-9 < level < 1e9 and level:  # Squares would leave the range of float32.
        blocks /= level
        step = min(step / level, 2)
    means, power = _moments(blocks)
    kept = np.flatnonzero(silence.sounding(blocks, power, step, audio.exact))
    if not len(kept):
        raise TooLittleSoundError(
            "is digital silence; check the microphone, the export or the channel"
        )
    if len(kept) / BLOCKS_A_SECOND < shortest:
        raise _too_short(len(kept) / BLOCKS_A_SECOND, shortest)
    if longest_pause is not None:
        longest = round(longest_pause * BLOCKS_A_SECOND)
        kept = kept[silence.outside_long_pauses(power[kept], longest)]

    if len(kept) < count:
        for at in range(0, len(kept), _BLOCKS_AT_ONCE):
            rows = kept[at : at + _BLOCKS_AT_ONCE]
            blocks[at : at + len(rows)] = blocks[rows]
        blocks = blocks[: len(kept)]
    blocks -= means[kept].mean()
    blocks *= PEAK / _peak(blocks)
    narrow = audio.source_rate < min(sample_rate, 12000) or is_narrowband(blocks, not telephone)
    times = kept * (size * BLOCKS_A_SECOND) // sample_rate  # At 22,050 Hz a block is under 10 ms.
    return Speech(blocks.ravel(), _past_gaps(times, audio.gaps), narrow, digest)


def _past_gaps(blocks: np.ndarray, gaps: list[Gap]) -> np.ndarray:
    """Move each block on by the gaps that come before its middle."""
    if not gaps:
        return blocks
    places, lengths = BLOCKS_A_SECOND * np.array([(0, 0), *gaps]).T
    return blocks + lengths.cumsum().round().astype(int)[places.searchsorted(blocks + 0.5) - 1]


def _too_short(seconds: float, shortest: float) -> TooLittleSoundError:
    return TooLittleSoundError(
        f"is too short, with {seconds:.2f} s of sound; give at least {shortest:g} s of speech"
    )


def _peak(blocks: np.ndarray) -> float:
    return float(max(blocks.max(), -blocks.min()))


def _moments(blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each block's mean and variance, without a copy of the blocks."""
    size = blocks.shape[1]
    means = np.einsum("ij->i", blocks) / size
    power = np.einsum("ij,ij->i", blocks, blocks) / size - means**2
    # Where a block is nearly all offset, that difference is rounding error.
    flat = np.flatnonzero(power < 1e-3 * means**2)
    if len(flat):
        power[flat] = (blocks[flat] - blocks[flat, :1]).var(axis=1)
    return means, power


def _digest(samples: np.ndarray) -> str:
    """The CRC sees any edit, and hashing every 16th sample rules out its chance collisions."""
    samples += 0.0  # A float's -0.0 becomes the 0.0 that an integer format gives.
    sparse = hashlib.sha256(samples[::16].tobytes()).hexdigest()
    return f"{zlib.crc32(samples.data):08x}{sparse[:24]}"
