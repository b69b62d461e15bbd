"""Decoding with PyAV: MP3, what phones and browsers record, and whatever soundfile cannot read."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import BinaryIO

import av
import numpy as np
from av.container import InputContainer

from spkid_torch.data.streams import DamagedError, Stream, UnusableError

# Only formats that hold their own audio, and no protocol: a playlist can open nothing.
_OPTIONS = {
    "format_whitelist": "aac,aiff,amr,asf,avi,caf,flac,matroska,mov,mp3,nistsphere,ogg,w64,wav",
    "protocol_whitelist": "none",
}
_SEEKABLE = ("aac", "flac", "matroska,webm", "mov,mp4,m4a,3gp,3g2,mj2", "mp3", "wav")
_STRAY_PACKETS = 8
_WARM_UP = 0.5  # Seconds decoded ahead of a segment: a lossy frame depends on those before it.
_SLACK = 0.25  # Seconds by which a header's length may exceed the audio, for a codec's padding.


@contextmanager
def open_stream(file: BinaryIO) -> Iterator[Stream]:
    """Give the file's first audio track."""
    file.seek(0)
    try:
        container = av.open(file, "r", container_options=_OPTIONS)
    except (av.FFmpegError, OSError) as error:
        raise _not_audio() from error
    with container:
        decoder = container.streams.audio[0].codec_context if container.streams.audio else None
        if decoder is None or not decoder.rate or not decoder.channels:
            raise _not_audio()
        seconds = _stated_seconds(container)
        frames = None if seconds is None else round(seconds * decoder.rate)
        chunks = partial(_chunks, container, decoder.rate)
        yield Stream(decoder.rate, decoder.channels, frames, chunks, not decoder.codec.lossless)


def _not_audio() -> UnusableError:
    return UnusableError("is not audio in a known format, or is damaged; export it as WAV or FLAC")


def _stated_seconds(container: InputContainer) -> float | None:
    """The length that the header states, as opposed to FFmpeg's guess from the bit rate."""
    track, kind = container.streams.audio[0], container.format.name
    if kind.startswith("matroska") and len(container.streams) == 1 and container.duration:
        return container.duration / av.time_base
    # An MP3 starts after time 0 only if it has an encoder's header, which also counts its frames.
    stated = kind.startswith(("mov", "nist")) or (kind == "mp3" and track.start_time)
    if stated and track.duration and track.time_base:
        return float(track.duration * track.time_base)
    return None


def _chunks(container: InputContainer, rate: int, first: int, last: int) -> Iterator[np.ndarray]:
    try:
        for position, chunk in _decode(container, rate, first / rate - _WARM_UP):
            part = chunk[max(first - position, 0) : max(last - position, 0)]
            if len(part):
                yield part
            if position + len(chunk) >= last:
                return
    except av.FFmpegError as error:
        raise DamagedError from error
    except ValueError as error:
        raise UnusableError("changes its rate or channels midway; export it as WAV") from error


def _decode(container: InputContainer, rate: int, start: float) -> Iterator[tuple[int, np.ndarray]]:
    """Yield chunks with the index of their first frame, from `start` seconds or earlier."""
    track = container.streams.audio[0]
    seeks = start > 0 and container.format.name in _SEEKABLE
    if seeks:
        container.seek(round(start * av.time_base))
    frames = _frames(container)
    if (opening := next(frames, None)) is None:
        return
    position = 0
    if seeks and track.time_base:
        origin = float((track.start_time or 0) * track.time_base)
        position = round(((opening.time or 0) - origin) * rate)
    converter = av.AudioResampler("flt", rate=rate, frame_size=1 << 15)
    for frame in chain([opening], frames, [None]):
        for converted in converter.resample(frame):
            yield position, converted.to_ndarray().reshape(converted.samples, -1)
            position += converted.samples


def _frames(container: InputContainer) -> Iterator[av.AudioFrame]:
    """Decode the track. Tags between or after the frames of an MP3 are not damage."""
    forgiven = _STRAY_PACKETS if container.format.name == "mp3" else 0
    reached = 0.0
    for packet in container.demux(container.streams.audio[0]):
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            if not forgiven:
                raise
            forgiven, frames = forgiven - 1, []
        for frame in frames:
            reached = max(reached, frame.time or 0) + frame.samples / frame.rate
            yield frame
    if 0 < reached < (_stated_seconds(container) or 0) - _SLACK:
        raise DamagedError
