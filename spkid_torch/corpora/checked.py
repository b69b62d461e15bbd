"""Files that end in a checksum, for whatever can be computed again: features and checkpoints."""

import logging
import mmap
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from spkid_torch.files import atomic

log = logging.getLogger(__name__)

_START = 1  # From 0, four zero bytes would pass for an empty file.
_CRC_BYTES = 4


@contextmanager
def writing(path: Path) -> Iterator[Callable[[bytes | memoryview], None]]:
    """Gives a function that appends to the file, which appears once it is whole."""
    crc = _START

    def write(data: bytes | memoryview) -> None:
        nonlocal crc
        crc = zlib.crc32(data, crc)
        file.write(data)

    with atomic(path) as file:
        yield write
        file.write(crc.to_bytes(_CRC_BYTES))


def read(path: Path) -> memoryview | None:
    """A private mapping of what was written, or None. A damaged file is deleted."""
    try:
        with path.open("rb") as file:
            whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    except FileNotFoundError:
        return None
    except ValueError:  # An empty file cannot be mapped.
        whole = memoryview(b"")
    content = whole[:-_CRC_BYTES]
    if zlib.crc32(content, _START).to_bytes(_CRC_BYTES) == whole[-_CRC_BYTES:]:
        return content
    del content, whole  # Windows deletes no file that is mapped.
    log.warning("%s: is damaged, and will be made anew", path)
    path.unlink(missing_ok=True)
    return None
