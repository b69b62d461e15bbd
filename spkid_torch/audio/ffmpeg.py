"""Decoding with PyAV: MP3, what phones and browsers record, and whatever soundfile cannot read."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from io import BytesIO
from itertools import chain, groupby
from operator import itemgetter
from typing import BinaryIO

import av
from av.audio import AudioStream
from av.container import InputContainer
from av.stream import Disposition

from spkid_torch.audio.streams import Chunks, DamagedError, OpenAudio, UnusableError

# Only formats that hold their own audio, and no protocol: a playlist can open nothing.
_OPTIONS = {
    "format_whitelist": (
        "aac,aiff,amr,asf,avi,caf,flac,matroska,mov,mp3,mpegts,nistsphere,ogg,w64,wav"
    ),
    "protocol_whitelist": "none",
}
_SEEKABLE = ("aac", "flac", "matroska,webm", "mov,mp4,m4a,3gp,3g2,mj2", "mp3", "wav")
_STRAY_PACKETS = 8
_WARM_UP = 0.5  # Seconds decoded ahead of a segment: a lossy frame depends on those before it.
_SLACK = 0.25  # Seconds by which a header's length may exceed the audio, for a codec's padding.
_JITTER = 0.1  # Seconds by which a timestamp may be late without there being a gap.


@contextmanager
def open_stream(file: BinaryIO) -> Iterator[OpenAudio]:
    """Give the file's default audio track, or else its first."""
    file.seek(0)
    try:
        container = av.open(file, "r", container_options=_OPTIONS)
    except (av.FFmpegError, OSError) as error:
        raise _not_audio(file) from error
    with container:
        if container.streams.video and not container.streams.audio:
            raise UnusableError("has no audio track; give a recording with sound")
        tracks = container.streams.audio
        track = max(tracks, key=lambda each: Disposition.default in each.disposition, default=None)
        decoder = track.codec_context if track else None
        if track is None or decoder is None or not decoder.rate or not decoder.channels:
            raise _not_audio(file)
        chunks = partial(_chunks, container, track, decoder.rate)
        frames = _stated_frames(container, track)
        yield OpenAudio(decoder.rate, decoder.channels, frames, chunks, not decoder.codec.lossless)


def _not_audio(file: BinaryIO) -> UnusableError:
    if str(getattr(file, "name", "")).lower().endswith((".csv", ".tsv", ".txt")):
        return UnusableError("is not audio, and no list is read here; give the recordings")
    bare = ", or give bare samples with their sample rate" if isinstance(file, BytesIO) else ""
    return UnusableError(
        f"is not audio in a known format, or is damaged; export it as WAV or FLAC{bare}"
    )


def _stated_frames(container: InputContainer, track: AudioStream) -> int | None:
    """The length in a container with timestamps takes in its gaps, so packets are counted."""
    if container.format.name.startswith(("matroska", "mov")):
        return track.frames * track.codec_context.frame_size or None
    seconds = _stated_seconds(container, track)
    return None if seconds is None else round(seconds * track.codec_context.rate)


def _stated_seconds(container: InputContainer, track: AudioStream) -> float | None:
    """The length that the header states, as opposed to FFmpeg's guess from the bit rate."""
    kind = container.format.name
    if kind.startswith("matroska") and len(container.streams) == 1 and container.duration:
        return container.duration / av.time_base
    # An MP3 starts after time 0 only if it has an encoder's header, which also counts its frames.
    stated = kind.startswith(("flac", "mov", "nist")) or (kind == "mp3" and track.start_time)
    if stated and track.duration and track.time_base:
        return float(track.duration * track.time_base)
    return None


def _chunks(
    container: InputContainer, track: AudioStream, rate: int, first: int, last: int
) -> Chunks:
    try:
        for position, chunk in _decode(container, track, rate, first / rate - _WARM_UP):
            if position + len(chunk) > first:
                part = chunk[max(first - position, 0) : max(last - position, 0)]
                yield min(max(position, first), last), part
            if position + len(chunk) >= last:
                return
    except av.FFmpegError as error:
        raise DamagedError from error
    except ValueError as error:
        raise UnusableError("changes its rate or channels midway; export it as WAV") from error


def _decode(container: InputContainer, track: AudioStream, rate: int, start: float) -> Chunks:
    """Yield chunks with the position of their first frame, from `start` seconds or earlier."""
    channels = track.codec_context.channels
    for position, run in groupby(_runs(container, track, rate, start), itemgetter(0)):
        converter = av.AudioResampler("flt", rate=rate, frame_size=1 << 15)
        for frame in chain(map(itemgetter(1), run), [None]):
            for converted in converter.resample(frame):
                yield position, converted.to_ndarray().reshape(converted.samples, channels)
                position += converted.samples


def _runs(
    container: InputContainer, track: AudioStream, rate: int, start: float
) -> Iterator[tuple[int, av.AudioFrame]]:
    """Yield each frame with the position at which the sound last began after a gap."""
    origin = _origin(container, track)
    seeks = start > 0 and container.format.name in _SEEKABLE
    if seeks:  # Early is harmless, so a codec's delay is left out.
        container.seek(round((int(origin) + start) * av.time_base))
    begun, expected = 0, -math.inf if seeks else 0
    for frame in _frames(container, track):
        stamped = round(((frame.time or 0) - origin) * rate)
        if stamped - expected > _JITTER * rate:
            begun = expected = stamped
        yield begun, frame
        expected += frame.samples


def _origin(container: InputContainer, track: AudioStream) -> float:
    """The timestamp that a player shows as 0. In a video, the sound may start later."""
    own = float((track.start_time or 0) * (track.time_base or 0))
    earliest = own if container.start_time is None else container.start_time / av.time_base
    return earliest if own - earliest > _JITTER else own


def _frames(container: InputContainer, track: AudioStream) -> Iterator[av.AudioFrame]:
    """Decode the track. Tags in an MP3 are not damage, nor is a broadcast's partial first frame."""
    strays = track.codec_context.name.startswith("mp3") or container.format.name == "mpegts"
    forgiven, reached = _STRAY_PACKETS if strays else 0, 0.0
    for packet in container.demux(track):
        try:
            frames = packet.decode()
        except av.InvalidDataError:
            if not forgiven:
                raise
            forgiven, frames = forgiven - 1, []
        for frame in frames:
            reached = max(reached, frame.time or 0) + frame.samples / frame.rate
            yield frame
    if 0 < reached < (_stated_seconds(container, track) or 0) - _SLACK:
        raise DamagedError
