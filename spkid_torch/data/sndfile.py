"""Decoding with soundfile: the fast way for WAV, FLAC, SPHERE, Ogg and Opus."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO

import numpy as np
import soundfile

from spkid_torch.data.streams import CHUNK, DamagedError, Stream

# libsndfile stops an MP3 at a guessed length, and its decoder prints to the terminal.
_MPEG = (b"ID3", b"\xff")
_UNKNOWN_FRAMES = 2**63 - 1
# What recorders write when they cannot go back to the header: about 2 or 4 GiB, or more.
_PLACEHOLDER_BYTES = 0x7FFF0000
_WRONG_SIZE = re.compile(r"(?:data|SSND|Data Size|riff) *: (\d+) \(should be (\d+)\)")
_RF64_FRAMES = re.compile(r"does not match value from 'ds64' chunk of (\d+)")
_SPHERE_FRAMES = re.compile(rb"sample_count -i (\d+)")


class _SoundFile(soundfile.SoundFile):
    def seekable(self) -> bool:
        """Keep soundfile from seeking after each read, which makes FLAC decode a block again."""
        return False


@contextmanager
def open_stream(file: BinaryIO) -> Iterator[Stream | None]:
    """Give the audio of an unbuffered file, or None where FFmpeg has to read it."""
    head = file.read(1024)
    file.seek(0)
    sound = None if head.startswith(_MPEG) else _open(file)
    if sound is None:
        yield None
        return
    with sound:
        if sound.frames in (0, _UNKNOWN_FRAMES):  # libsndfile believes a streaming recorder's 0.
            yield None
            return
        if _is_truncated(sound, head):
            raise DamagedError
        lossy = sound.format == "OGG" or sound.subtype == "GSM610"
        yield Stream(sound.samplerate, sound.channels, sound.frames, partial(_chunks, sound), lossy)


def _open(file: BinaryIO) -> _SoundFile | None:
    try:
        # Given a name, libsndfile would go by its extension. It closes the descriptor.
        return _SoundFile(os.dup(file.fileno()))
    except soundfile.LibsndfileError:
        return None


def _is_truncated(sound: _SoundFile, head: bytes) -> bool:
    """libsndfile reads what there is, and tells of the rest only in its log, if at all."""
    if sound.format == "FLAC":  # It fails when it is read.
        return False
    log = sound.extra_info
    if sound.format == "OGG":  # Some voice recorders leave out the bit, but end on a whole page.
        return "lacks an end-of-stream bit" in log and "Junk after the last page" in log
    if (
        frames := _SPHERE_FRAMES.search(head)
        if sound.format == "NIST"
        else _RF64_FRAMES.search(log)
    ):
        return sound.frames < int(frames[1])
    sizes = _WRONG_SIZE.search(log)
    # Some writers count a padding byte that they leave out.
    return sizes is not None and int(sizes[2]) + 1 < int(sizes[1]) < _PLACEHOLDER_BYTES


def _chunks(sound: _SoundFile, first: int, last: int) -> Iterator[np.ndarray]:
    last, size = min(last, sound.frames), CHUNK // sound.channels
    try:
        if first and soundfile.SoundFile.seekable(sound):
            sound.seek(first)
        else:  # GSM cannot seek.
            for position in range(0, first, size):
                _read(sound, min(size, first - position))
        for position in range(first, last, size):
            yield _read(sound, min(size, last - position))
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
