"""What a process remembers of files from one job of a sweep to the next: digests and audio."""

import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from spkid_torch.audio.clips import Clip
from spkid_torch.audio.extraction import Extractor, on_all_cores
from spkid_torch.audio.speech import Speech
from spkid_torch.errors import AudioError
from spkid_torch.files import file_digest

AUDIO_BYTES = 1 << 30
"""The most decoded audio that a sweep keeps, which is 4.6 hours at 16 kHz."""

_SETTLED_SECONDS = 3  # A file system's clock may tick only every two seconds.

_digests: dict[tuple[object, ...], str] = {}
_audio: dict[tuple[object, ...], Speech] = {}
_keeping = False


def contents(paths: Iterable[Path]) -> list[str | None]:
    """Each file's digest, or None where decoding will say what is wrong with it."""
    listed = list(paths)
    stamps = {path: _stamp(path) for path in listed}
    found = {path: _digests.get(stamp or ()) for path, stamp in stamps.items()}
    unknown = [path for path, digest in found.items() if digest is None]
    for path, digest in zip(unknown, on_all_cores(_content, unknown), strict=True):
        found[path] = digest
        if digest and (stamp := stamps[path]):
            _digests[stamp] = digest
    return [found[path] for path in listed]


def _stamp(path: Path) -> tuple[object, ...] | None:
    """Changes with any write, even one that sets the date back. A fresh file has none yet."""
    with suppress(OSError, ValueError):
        status = path.stat()
        changed = max(status.st_ctime, status.st_mtime)
        if stat.S_ISREG(status.st_mode) and time.time() - changed > _SETTLED_SECONDS:
            return path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


def _content(path: Path) -> str | None:
    with suppress(OSError):
        return file_digest(path) if path.is_file() else None
    return None


@contextmanager
def keeping_audio(wanted: bool) -> Iterator[None]:
    """Keep what is decoded inside, so that a later job with other features need not decode it."""
    global _keeping
    earlier, _keeping = _keeping, wanted
    try:
        yield
    finally:
        _keeping = earlier


def decoded(clips: Sequence[Clip], extractor: Extractor) -> Iterator[Speech | AudioError]:
    if not _keeping:
        yield from on_all_cores(extractor.read, clips)
        return
    digests = contents(clip.path for clip in clips)
    keys = [(d, c.start, c.end, extractor.reading) for c, d in zip(clips, digests, strict=True)]
    for key in _audio.keys() - set(keys):  # Another corpus's.
        del _audio[key]
    known, room = dict(_audio), AUDIO_BYTES - sum(s.samples.nbytes for s in _audio.values())
    missing = [clip for clip, key in zip(clips, keys, strict=True) if key not in known]
    fresh = on_all_cores(extractor.read, missing)
    for key in keys:
        outcome = known.get(key) or next(fresh)
        new = key[0] and key not in _audio
        if new and isinstance(outcome, Speech) and outcome.samples.nbytes <= room:
            _audio[key], room = outcome, room - outcome.samples.nbytes
        yield outcome
