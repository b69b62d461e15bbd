"""Decoding with PyAV: MP3, what phones and browsers record, and whatever soundfile cannot read."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO

import av
import numpy as np
from av.container import InputContainer

from spkid_torch.data.streams import Stream, UnusableError, cut_short

# Only formats that hold their own audio, and no protocol: a playlist can open nothing.
_OPTIONS = {
    "format_whitelist": "aac,aiff,amr,asf,avi,caf,flac,matroska,mov,mp3,nistsphere,ogg,w64,wav",
    "protocol_whitelist": "none",
}
_WARM_UP = 0.5  # Seconds decoded ahead of a segment: a lossy frame depends on those before it.
_SLACK = 0.25  # Seconds by which a header's length may exceed the audio, for a codec's padding.


@contextmanager
def open_stream(file: BinaryIO) -> Iterator[Stream]:
    """Give the file's first audio track."""
    file.seek(0)
    try:
        container = av.open(file, "r", container_options=_OPTIONS, metadata_errors="ignore")
    except (av.FFmpegError, OSError) as error:
        raise _not_audio() from error
    with container:
        if not container.streams.audio:
            raise _not_audio()
        track = container.streams.audio[0]
        if track.codec_context is None or not track.rate or not track.channels:
            raise _not_audio()
        seconds = _stated_seconds(container)
        frames = None if seconds is None else round(seconds * track.rate)
        lossy = not track.codec_context.codec.lossless
        yield Stream(track.rate, track.channels, frames, partial(_chunks, container), lossy)


def _not_audio() -> UnusableError:
    return UnusableError("is not audio in a known format, or is damaged; export it as WAV or FLAC")


def _stated_seconds(container: InputContainer) -> float | None:
    """The length that the header states, as opposed to FFmpeg's guess from the bit rate."""
    track, kind = container.streams.audio[0], container.format.name
    if kind.startswith("matroska") and len(container.streams) == 1 and container.duration:
        return (container.duration - max(container.start_time or 0, 0)) / av.time_base
    # An MP3 starts after time 0 only if it has an encoder's header, which also counts its frames.
    stated = kind.startswith(("mov", "nist")) or (kind == "mp3" and track.start_time)
    if stated and track.duration and track.time_base:
        return float(track.duration * track.time_base)
    return None


def _chunks(container: InputContainer, first: int, last: int) -> Iterator[np.ndarray]:
    rate, position = container.streams.audio[0].rate, 0
    try:
        for position, chunk in _decode(container, first / rate - _WARM_UP):
            part = chunk[max(first - position, 0) : max(last - position, 0)]
            if len(part):
                yield part
            position += len(chunk)
            if position >= last:
                return
    except av.FFmpegError as error:
        raise cut_short() from error
    if position / rate < (_stated_seconds(container) or 0) - _SLACK:
        raise cut_short()


def _decode(container: InputContainer, start: float) -> Iterator[tuple[int, np.ndarray]]:
    """Yield chunks with the index of their first frame, from `start` seconds or earlier."""
    track = container.streams.audio[0]
    position = None if start > 0 else 0
    if start > 0:
        container.seek(int(start * av.time_base))
    to_float = av.AudioResampler("flt", frame_size=1 << 15)
    import itertools

    for frame in itertools.chain(container.decode(track), [None]):
        if position is None:
            position = round((frame.pts - (track.start_time or 0)) * track.time_base * track.rate)
        for converted in to_float.resample(frame):
            yield position, converted.to_ndarray().reshape(converted.samples, -1)
            position += converted.samples
