"""Decoding with soundfile: the fast way for WAV, FLAC, SPHERE, Ogg and Opus."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO

import numpy as np
import soundfile

from spkid_torch.audio.streams import CHUNK, Chunks, DamagedError, OpenAudio

# libsndfile stops an MP3 at a guessed length, and its decoder prints to the terminal.
_MPEG = (b"ID3", b"\xff")
_UNKNOWN_FRAMES = 2**63 - 1
_SPHERE_FRAMES = re.compile(rb"sample_count -i (\d+)")


class _SoundFile(soundfile.SoundFile):
    def seekable(self) -> bool:
        """Keep soundfile from seeking after each read, which makes FLAC decode a block again."""
        return False


@contextmanager
def open_stream(file: BinaryIO) -> Iterator[OpenAudio | None]:
    """Give the audio of an unbuffered or in-memory file, or None where FFmpeg has to read it."""
    file.seek(0)
    head = file.read(1024)
    file.seek(0)
    sound = None if head.startswith(_MPEG) else _open(file)
    if sound is None:
        yield None
        return
    with sound:
        # libsndfile believes a streaming recorder's 0. A WAV, too, may hold MP3.
        if sound.frames in (0, _UNKNOWN_FRAMES) or sound.subtype.startswith("MPEG"):
            yield None
            return
        stated = _SPHERE_FRAMES.search(head) if sound.format == "NIST" else None
        if stated and sound.frames < int(stated[1]):
            raise DamagedError
        lossy = sound.format == "OGG" or sound.subtype == "GSM610"
        yield OpenAudio(
            sound.samplerate, sound.channels, sound.frames, partial(_chunks, sound), lossy
        )


def _open(file: BinaryIO) -> _SoundFile | None:
    try:
        # Given a name, libsndfile would go by its extension. It closes the descriptor.
        return _SoundFile(file if isinstance(file, io.BytesIO) else os.dup(file.fileno()))
    except soundfile.LibsndfileError:
        return None


def _chunks(sound: _SoundFile, first: int, last: int) -> Chunks:
    last, size = min(last, sound.frames), CHUNK // sound.channels
    if first >= last:
        return
    try:
        if first and soundfile.SoundFile.seekable(sound):
            sound.seek(first)
        else:  # GSM cannot seek.
            for position in range(0, first, size):
                _read(sound, min(size, first - position))
        for position in range(first, last, size):
            yield position, _read(sound, min(size, last - position))
    except soundfile.LibsndfileError as error:
        raise DamagedError from error


def _read(sound: _SoundFile, frames: int) -> np.ndarray:
    if sound.subtype == "PCM_16":  # numpy converts faster than libsndfile does.
        chunk = sound.read(frames, "int16", always_2d=True).astype(np.float32)
        chunk *= 2.0**-15
    else:
        chunk = sound.read(frames, "float32", always_2d=True)
    if len(chunk) < frames:
        raise DamagedError
    return chunk
