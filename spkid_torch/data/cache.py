"""Features on disk, keyed by the audio's content and the settings, and mapped into memory."""

import hashlib
import json
import mmap
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

import torch
from filelock import FileLock

from spkid_torch.data import checked, recall
from spkid_torch.data.clips import Clip
from spkid_torch.data.extraction import Extractor
from spkid_torch.errors import AudioError, CorpusError, SpkidError
from spkid_torch.frames import Frames, offsets_of

LIMIT_BYTES = 20 << 30
"""Beyond this, the entries that were used longest ago are deleted."""


@dataclass(frozen=True)
class Features:
    """The features of a list of clips, with an utterance, a digest and a flag for each."""

    key: str
    frames: Frames
    digests: list[str]
    narrowband: list[bool]

    def select(self, rows: list[int], folder: Path) -> Frames:
        """These utterances: a view if they are consecutive, and else a mapped copy in `folder`."""
        if rows == list(range(rows[0], rows[0] + len(rows))):
            return self.frames.slice(rows[0], rows[-1] + 1)
        utterances = self.frames.unpack()
        with tempfile.TemporaryFile(dir=folder) as file:
            file.writelines(utterances[row].numpy().data for row in rows)
            file.flush()
            values = torch.frombuffer(mmap.mmap(file.fileno(), 0), dtype=torch.float32)
        return Frames(values.view(-1, self.frames.dim), offsets_of(self.frames.lengths[rows]))


def key_of(*parts: object) -> str:
    """A name for whatever this version of the code computes from these parts."""
    text = json.dumps([_code(), *parts], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


@cache
def _code() -> list[str | None]:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return [torch.__version__, *recall.contents(sources)]


def features_key(clips: Sequence[Clip], extractor: Extractor) -> str:
    return key_of(
        [
            (content, clip.start, clip.end)
            for clip, content in zip(clips, recall.contents(c.path for c in clips), strict=True)
        ],
        asdict(extractor.mfcc.settings),
        [extractor.channel, extractor.shortest, extractor.mfcc.window.device.type],
    )


def cached_features(
    clips: Sequence[Clip],
    extractor: Extractor,
    folder: Path,
    progress: Callable[[int], object] = lambda _: None,
) -> Features:
    """Extract once, however many jobs ask. A `CorpusError` lists every clip that is unusable.

    The frames are a mapping of the file, which the system reads in blocks as they are needed.
    """
    key, dim = features_key(clips, extractor), extractor.mfcc.settings.dim
    values, index = folder / f"{key}.frames", folder / f"{key}.index"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # Features are biometric data.
    with FileLock(folder / f"{key}.lock", mode=0o600):
        content, rows = checked.read(values), checked.read(index)
        if content is None or rows is None:
            _extract(clips, extractor, values, index, progress)
            content, rows = checked.read(values), checked.read(index)
        if content is None or rows is None:
            raise SpkidError(f"{values}: was lost as it was written; give another cache")
        lengths, digests, narrowband = zip(*json.loads(bytes(rows)), strict=True)
        mapped = torch.frombuffer(content, dtype=torch.float32)
        values.touch()
        index.touch()
    _trim(folder, keep=key)
    frames = Frames(mapped.view(-1, dim), offsets_of(torch.tensor(lengths)))
    return Features(key, frames, list(digests), list(narrowband))


def _extract(
    clips: Sequence[Clip],
    extractor: Extractor,
    values: Path,
    index: Path,
    progress: Callable[[int], object],
) -> None:
    rows: list[tuple[int, str, bool]] = []
    problems: list[str] = []
    with checked.writing(values) as write:
        for outcomes, frames in extractor.transform(recall.decoded(clips, extractor)):
            lengths = iter(frames.lengths.tolist() if frames else [])
            for outcome in outcomes:
                if isinstance(outcome, AudioError):
                    problems.append(str(outcome))
                else:
                    rows.append((next(lengths), outcome.digest, outcome.narrowband))
            if frames and not problems:
                write(frames.values.cpu().numpy().data)
            progress(len(outcomes))
        if problems:
            raise CorpusError(*problems)
    with checked.writing(index) as write:
        write(json.dumps(rows).encode())


def _trim(folder: Path, keep: str) -> None:
    with suppress(FileNotFoundError):  # Another job is trimming too.
        entries = [(path.stat(), path) for path in folder.iterdir() if path.suffix != ".lock"]
        used = 0
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            used += status.st_size
            if used > LIMIT_BYTES and path.stem != keep:
                path.unlink()
