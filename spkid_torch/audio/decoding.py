"""From a file or a waveform to one channel at the wanted sample rate."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import ArrayLike

from spkid_torch.audio import arrays, sndfile
from spkid_torch.audio.clips import Clip, as_path
from spkid_torch.audio.encoded import Encoded
from spkid_torch.audio.streams import DamagedError, OpenAudio, UnusableError
from spkid_torch.audio.truncation import is_truncated

type Source = str | os.PathLike[str] | Clip | Encoded | tuple[ArrayLike, int]

type Gap = tuple[float, float]
"""The seconds of samples before a stretch that the container has none for, and its own seconds."""

MAX_HOURS = 6
MAX_RATE = 768_000
MAX_CHANNELS = 64

_OVERSHOOT = 0.5  # Seconds by which a segment may pass the end, as in Kaldi: times get rounded.
_PROBES = 1024  # Samples of a chunk that are enough to show its quantisation step.


@dataclass(frozen=True)
class Audio:
    """Float32 `(samples,)`, and the step to which the source had rounded them.

    They are `exact` unless a lossy codec or the resampler has since moved them off those steps.
    """

    samples: np.ndarray
    step: float
    exact: bool
    gaps: list[Gap]
    source_rate: int


def name_of(source: Source) -> str:
    """What messages call the source."""
    if isinstance(source, Clip | Encoded):
        return str(source)
    return os.fspath(source) if isinstance(source, str | os.PathLike) else "waveform"


def is_audio(path: Path) -> bool:
    """Whether a decoder knows the file's header."""
    try:
        with _open(path):
            return True
    except UnusableError as error:
        return isinstance(error, DamagedError)


def channels_of(source: Source) -> int:
    """1 for a source that cannot be opened, since reading it will say why."""
    try:
        with _open(source) as stream:
            return min(stream.channels, MAX_CHANNELS)
    except UnusableError:
        return 1


def read_audio(
    source: Source, sample_rate: int, channel: int | None = None, lowest: int | None = None
) -> Audio:
    """Decode the source, mixing its channels down unless one is chosen.

    A source is refused under the `lowest` rate, which by default is `sample_rate`.
    """
    gaps: list[Gap] = []
    with _open(source, channel) as stream:
        _check_header(stream, sample_rate if lowest is None else lowest, channel)
        mixer = _Mixer(stream.channels, channel)
        pieces: Iterable[np.ndarray] = map(mixer.mix, _chunks(stream, source, gaps))
        if stream.rate != sample_rate:
            pieces = _resample(pieces, stream.rate, sample_rate)
        samples = _join(pieces)
    if mixer.cancels():
        del samples
        return read_audio(source, sample_rate, int(mixer.channel_energy.argmax()), lowest)
    # A lossy codec hides the step of its input, which nearly always had 16 bits.
    step = max(mixer.step, 2.0**-15) if stream.lossy else mixer.step
    return Audio(samples, step, not stream.lossy and stream.rate == sample_rate, gaps, stream.rate)


@contextmanager
def _open(source: Source, channel: int | None = None) -> Iterator[OpenAudio]:
    if isinstance(source, tuple) and len(source) == 2:
        yield arrays.open_stream(*source, channel)
        return
    try:
        with _as_file(source) as file:
            if is_truncated(file):
                raise DamagedError
            with sndfile.open_stream(file) as stream:
                if stream is not None:
                    yield stream
                    return
            from spkid_torch.audio import ffmpeg  # Slow to import, and seldom needed.

            with ffmpeg.open_stream(file) as stream:
                yield stream
    except OSError as error:
        raise UnusableError(f"cannot be read: {error.strerror}; check the path") from error


def _as_file(source: Source) -> BinaryIO:
    if isinstance(source, Encoded):
        if not source.content:
            raise UnusableError("is empty; give the whole of an audio file")
        return source.open()
    if not isinstance(source, str | os.PathLike | Clip):
        raise UnusableError("has no sample rate; give a path, or (waveform, rate in hertz)")
    path = as_path(source.path if isinstance(source, Clip) else source)
    _check_file(path)
    return path.open("rb", buffering=0)


def _check_file(path: Path) -> None:
    if "\0" in str(path) or not path.exists():
        raise UnusableError("no such file; check the path")
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        raise UnusableError("is a folder, and no recording was found in it; check the path")
    if not stat.S_ISREG(status.st_mode):
        raise UnusableError("is a pipe or a device; save the audio to a file first")
    if not status.st_size:
        raise UnusableError("is an empty file; record or copy it again")


def _check_header(stream: OpenAudio, sample_rate: int, channel: int | None) -> None:
    if stream.rate > MAX_RATE:
        raise UnusableError(f"is at {stream.rate} Hz, over the limit of {MAX_RATE}; resample it")
    if stream.channels > MAX_CHANNELS:
        raise UnusableError(
            f"has {stream.channels} channels, over the limit of {MAX_CHANNELS}; export one of them"
        )
    if stream.rate < sample_rate:
        suitable = 16000 if stream.rate >= 16000 else min(stream.rate, 8000)
        raise UnusableError(
            f"is at {stream.rate} Hz and lacks the high frequencies of a {sample_rate} Hz model; "
            f"enrol into a new file, or use a model trained with features.sample_rate={suitable}"
        )
    if channel is not None and not 0 <= channel < stream.channels:
        raise UnusableError(
            f"has no channel {channel}; it has {stream.channels}, and they are counted from 0"
        )


def _chunks(stream: OpenAudio, source: Source, gaps: list[Gap]) -> Iterator[np.ndarray]:
    """Yield the wanted frames, and add to `gaps`. A header's length is checked first."""
    start, end = (source.start or 0, source.end) if isinstance(source, Clip) else (0, None)
    if not 0 <= start < (np.inf if end is None else end) or end == np.inf:
        raise UnusableError("has impossible times; give 0 <= start < end, in seconds")
    first, most = round(start * stream.rate), round(MAX_HOURS * 3600 * stream.rate)
    last = sys.maxsize if end is None else round(end * stream.rate)
    too_long = UnusableError(f"is longer than the limit of {MAX_HOURS} hours; cut it into parts")
    if (stream.frames or 0 if end is None else last) - first > most:
        raise too_long
    count, reached = 0, first
    for position, chunk in stream.chunks(first, last):
        if position > reached:
            gaps.append((count / stream.rate, (position - reached) / stream.rate))
        count, reached = count + len(chunk), position + len(chunk)
        if count > most:
            raise too_long
        if len(chunk):
            yield chunk
    if 0 < first == reached or reached / stream.rate < (end or 0) - _OVERSHOOT:
        raise UnusableError("lies past the end of the recording; give start and end in seconds")
    if not count:
        raise UnusableError("holds no samples; record or export it again")


class _Mixer:
    """Turns chunks into one channel, and notes what mixing and resampling would hide."""

    def __init__(self, channels: int, channel: int | None) -> None:
        self.channel = 0 if channels == 1 else channel
        self.channel_energy = np.zeros(channels)
        self.mixed_energy = 0.0
        self.step = np.inf

    def mix(self, chunk: np.ndarray) -> np.ndarray:
        used = chunk if self.channel is None else chunk[:, self.channel, None]
        if not np.isfinite(used).all():
            raise UnusableError("holds NaN or infinite samples; mend the step that produced it")
        # Odd, so that the probes do not fall on one phase of a test tone.
        probes = used[:: len(used) // _PROBES | 1]
        gaps = _gaps(np.sort(probes, axis=0))
        if len(gaps) < _PROBES // 4:  # Mostly silence, or very coarse: the probes prove nothing.
            gaps = np.append(gaps, _gaps(used))
        self.step = float(gaps.min(initial=self.step))
        if self.channel is not None:
            return np.ascontiguousarray(used[:, 0])
        self.channel_energy += len(chunk) * probes.var(axis=0, dtype=np.float64)
        self.mixed_energy += len(chunk) * probes.mean(axis=1, dtype=np.float64).var()
        return chunk @ np.full(chunk.shape[1], 1 / chunk.shape[1], np.float32)

    def cancels(self) -> bool:
        """Whether the mix is much weaker than that of unrelated channels: one is inverted."""
        if self.channel is not None:
            return False
        return bool(self.mixed_energy < 0.5 * self.channel_energy.mean() / len(self.channel_energy))


def _gaps(samples: np.ndarray) -> np.ndarray:
    """The distances between neighbours that differ."""
    gaps = np.abs(samples[1:] - samples[:-1])
    return gaps[gaps > 0]


def _resample(pieces: Iterable[np.ndarray], rate: int, wanted: int) -> Iterator[np.ndarray]:
    import soxr  # Most corpora never need it.

    resampler, offset = soxr.ResampleStream(rate, wanted, 1), None
    for piece in pieces:
        if offset is None:  # The filter would turn a DC offset into a click at either end.
            offset = np.median(piece[:: len(piece) // _PROBES | 1])
        yield resampler.resample_chunk(piece - offset)
    yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def _join(pieces: Iterable[np.ndarray]) -> np.ndarray:
    whole = list(pieces)
    if len(whole) == 1:
        return whole[0]
    samples = np.empty(end := sum(map(len, whole)), np.float32)
    while whole:  # Each is freed as it is copied, so hours of audio are never held twice.
        piece = whole.pop()
        samples[end - len(piece) : end], end = piece, end - len(piece)
    return samples
