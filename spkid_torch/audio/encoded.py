"""Audio files that come without a path: as bytes, as an open file, or on standard input."""

import io
import re
import sys
from dataclasses import dataclass, field
from typing import Any

from spkid_torch.audio.arrays import is_bytes
from spkid_torch.errors import AudioError, require

STDIN = "-"

# Only signatures that bare samples do not begin with by chance, unlike the two bytes of an MP3's.
_HEADER = re.compile(
    rb"(RIF[FX]|RF64|FORM)....(WAVE|AVI |AIF)|riff.{20}wave|fLaC|OggS|caff|NIST_1A|#!AMR"
    rb"|ID3[\2-\4]\0|....ftyp|\x1a\x45\xdf\xa3|\x30\x26\xb2\x75",
    re.DOTALL,
)


@dataclass(frozen=True)
class Encoded:
    """The content of an audio file, and what messages call it."""

    content: bytes = field(repr=False)
    name: str

    def __str__(self) -> str:
        return self.name

    def has_header(self) -> bool:
        return _HEADER.match(self.content) is not None

    def open(self) -> io.BytesIO:
        return _InMemory(self.content)


class _InMemory(io.BytesIO):
    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Stay put where a header points nowhere, as a file does. soundfile prints any error."""
        before = self.tell()
        target = super().seek(0, whence) + offset
        return super().seek(target if 0 <= target <= sys.maxsize else before)


def is_file_or_bytes(given: Any) -> bool:
    return is_bytes(given) or hasattr(given, "read")


def read(given: Any) -> Encoded:
    """Take bytes, all of an open binary file, or standard input."""
    if is_bytes(given):
        return Encoded(bytes(given), "bytes")
    if given == STDIN:
        require(
            sys.stdin is not None and not sys.stdin.isatty(),
            "-: nothing is piped to standard input; pipe a recording in, or give its path",
        )
        return Encoded(_content(sys.stdin.buffer, STDIN), STDIN)
    name = given.name if isinstance(getattr(given, "name", None), str) else "open file"
    return Encoded(_content(given, name), name)


def _content(file: Any, name: str) -> bytes:
    try:
        if hasattr(file, "seekable") and file.seekable():  # It may just have been written or read.
            file.seek(0)
        content = file.read()
    except (OSError, ValueError) as error:
        raise AudioError(f"{name}: cannot be read: {error}; open it with mode 'rb'") from error
    if not is_bytes(content):
        raise AudioError(f"{name}: does not give bytes; open it with mode 'rb'")
    return bytes(content)
