"""Whether a file is shorter than its own header says. Decoders just read what there is."""

import os
import re
import struct
from collections.abc import Callable
from typing import BinaryIO

# What recorders write when they cannot go back to the header: about the most that a field holds.
_UNKNOWN_32, _UNKNOWN_64 = 0x7F000000, 1 << 62
_HEAD = 1024
_MOST_CHUNKS = 1000
_RF64_HEADER = 1 << 16
_LONGEST_OGG_PAGE = 65_307

type Reader = Callable[[int, int], bytes]
"""Gives a count of bytes from an offset, or those of them that exist."""

type Measure = Callable[[Reader, int], int]
"""Gives the least size that a file should have, from its bytes and its real size."""


def is_truncated(file: BinaryIO) -> bool:
    """False also where the format states no size, or only a decoder can tell."""
    origin, size = 0, file.seek(0, os.SEEK_END)

    def read(offset: int, count: int) -> bytes:
        file.seek(origin + offset)
        return file.read(count)

    head = read(0, _HEAD)
    while head.startswith(b"ID3") and len(head) > 10:  # A tag may stand before any format.
        origin += 10 + sum(byte << 7 * place for place, byte in enumerate(head[9:5:-1]))
        head = read(0, _HEAD)
    size -= origin
    for signature, stated_size in _FORMATS:
        if signature.match(head):
            try:
                return stated_size(read, size) > size
            except struct.error:  # The file ends within a header.
                return True
    return False


def _chunked(first: int, layout: str, audio: bytes, align: int, counted: int = 0) -> Measure:
    """For chunks from offset `first` that begin with a name and a length, as `layout` has them.

    They lie at multiples of `align`, and a length includes `counted` bytes of its own header.
    """
    header = struct.Struct(layout)

    def end_of_audio(read: Reader, size: int) -> int:
        offset = first
        for _ in range(_MOST_CHUNKS):
            if offset >= size:
                break
            name, length = header.unpack(read(offset, header.size).ljust(header.size, b"\0"))
            offset += header.size + max(length - counted, 0)
            if name.startswith(audio):  # Some writers count a padding byte that they leave out.
                return offset - 1 if _is_real(length) else 0
            offset += -offset % align
        return 0

    return end_of_audio


def _is_real(length: int) -> bool:
    return length < _UNKNOWN_32 or 1 << 32 <= length < _UNKNOWN_64


def _rf64(read: Reader, size: int) -> int:
    """A WAV whose audio has its length in the first chunk."""
    (length,) = struct.unpack("<Q", read(28, 8))
    start = read(0, _RF64_HEADER).find(b"data\xff\xff\xff\xff") + 8
    return start + length - 1 if length < _UNKNOWN_64 else 0


def _avi(read: Reader, size: int) -> int:
    """Beyond a gigabyte, further RIFF chunks follow the first."""
    offset = 0
    while read(offset, 4) == b"RIFF":
        (length,) = struct.unpack("<I", read(offset + 4, 4))
        offset += 8 + length if _is_real(length) else size - offset
    return offset


def _au(read: Reader, size: int) -> int:
    offset, length = struct.unpack(">II" if read(0, 1) == b"." else "<II", read(4, 8))
    return offset + length if _is_real(length) else 0


def _mp4(read: Reader, size: int) -> int:
    """The end of the last box that playing needs. Whatever follows may be a tag."""
    offset = end = 0
    while offset + 16 <= size:
        length, name, long_length = struct.unpack(">I4sQ", read(offset, 16))
        length = long_length if length == 1 else length
        if length < 8:  # It runs to the end of the file.
            break
        offset += length
        end = offset if name in (b"mdat", b"moov", b"moof") else end
    return end


def _matroska(read: Reader, size: int) -> int:
    """The end of the segment, which follows the EBML header. A live recording states none."""
    offset = 0
    for _ in "header", "segment":
        (field,) = struct.unpack(">Q", read(min(offset + 4, size), 8))
        width = min(65 - field.bit_length(), 8)  # Leading zeros give a length's bytes.
        unknown = (1 << 7 * width) - 1
        length = field >> 64 - 8 * width & unknown
        if length == unknown:
            return 0
        offset += 4 + width + length
    return offset


def _ogg(read: Reader, size: int) -> int:
    """The end of the last page. Some voice recorders do not mark it as the last."""
    start = max(size - _LONGEST_OGG_PAGE, 0)
    before, mark, page = read(start, _LONGEST_OGG_PAGE).rpartition(b"OggS\0")
    if not mark:
        return 0
    (segments,) = struct.unpack_from("B", page, 21)
    return start + len(before) + 27 + segments + sum(page[22 : 22 + segments])


def _asf(read: Reader, size: int) -> int:
    """The end of the data object, which follows the header object."""
    (header,) = struct.unpack("<Q", read(16, 8))
    (data,) = struct.unpack("<Q", read(min(header + 16, size), 8))
    return header + data if data < _UNKNOWN_64 else 0


def _packets(length: int) -> Measure:
    """A transport stream states no size, but is made of whole packets."""
    return lambda read, size: size + -size % length


_FORMATS: list[tuple[re.Pattern[bytes], Measure]] = [
    (re.compile(signature, re.DOTALL), measure)
    for signature, measure in [
        (rb"RIFF....WAVE", _chunked(12, "<4sI", b"data", 2)),
        (rb"RIFX....WAVE", _chunked(12, ">4sI", b"data", 2)),
        (rb"FORM....AIF[FC]", _chunked(12, ">4sI", b"SSND", 2)),
        (rb"riff.{20}wave", _chunked(40, "<16sQ", b"data", 8, counted=24)),
        (rb"caff", _chunked(8, ">4sQ", b"data", 1)),
        (rb"(RF|BW)64....WAVEds64", _rf64),
        (rb"RIFF....AVI ", _avi),
        (rb"\.snd|dns\.", _au),
        (rb"....(ftyp|moov|mdat|wide)", _mp4),
        (rb"\x1a\x45\xdf\xa3", _matroska),
        (rb"OggS", _ogg),
        (rb"\x30\x26\xb2\x75\x8e\x66", _asf),
        (rb"(G.{187}){5}", _packets(188)),
        (rb"(....G.{187}){5}", _packets(192)),
    ]
]
