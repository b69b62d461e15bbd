"""Decoding with soundfile: the fast way for WAV, FLAC, SPHERE, Ogg and Opus."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO

import numpy as np
import soundfile

from spkid_torch.data.streams import CHUNK, Stream, cut_short

# What recorders write when they cannot go back to the header: about 2 or 4 GiB, or more.
_PLACEHOLDER_BYTES = 0x7FFF0000
_UNKNOWN_FRAMES = 2**63 - 1
_WRONG_DATA_SIZE = re.compile(r"(?:data|SSND|Data Size) *: (\d+) \(should be (\d+)\)")


class _SoundFile(soundfile.SoundFile):
    def seekable(self) -> bool:
        """Keep soundfile from seeking after each read, which makes FLAC decode a block again."""
        return False


@contextmanager
def open_stream(file: BinaryIO) -> Iterator[Stream | None]:
    """Give the file's audio, or None where FFmpeg has to read it."""
    try:
        # Given a name, libsndfile would go by its extension. It closes the descriptor.
        sound = _SoundFile(os.dup(file.fileno()))
    except soundfile.LibsndfileError:
        yield None
        return
    with sound:
        # libsndfile believes a recorder's length of 0, and stops an MP3 at an estimated length.
        if sound.frames in (0, _UNKNOWN_FRAMES) or sound.format == "MP3":
            yield None
            return
        if sound.format != "FLAC" and _is_truncated(sound):
            raise cut_short()
        lossy = sound.format == "OGG"
        yield Stream(sound.samplerate, sound.channels, sound.frames, partial(_chunks, sound), lossy)


def _is_truncated(sound: _SoundFile) -> bool:
    """libsndfile reads what there is, and tells of the rest only in its log."""
    sizes = _WRONG_DATA_SIZE.search(sound.extra_info)
    return sizes is not None and int(sizes[2]) < int(sizes[1]) < _PLACEHOLDER_BYTES


def _chunks(sound: _SoundFile, first: int, last: int) -> Iterator[np.ndarray]:
    last, size = min(last, sound.frames), CHUNK // sound.channels
    try:
        if first:
            sound.seek(first)
        for position in range(first, last, size):
            wanted = min(size, last - position)
            chunk = _read(sound, wanted)
            if len(chunk) < wanted:
                raise cut_short()
            yield chunk
    except soundfile.LibsndfileError as error:
        raise cut_short() from error


def _read(sound: _SoundFile, frames: int) -> np.ndarray:
    if sound.subtype != "PCM_16":
        return sound.read(frames, "float32", always_2d=True)
    # numpy converts faster than libsndfile does.
    chunk = sound.read(frames, "int16", always_2d=True).astype(np.float32)
    chunk *= 2.0**-15
    return chunk
