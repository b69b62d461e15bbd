"""Features on disk, keyed by the audio's content and the settings, and mapped into memory."""

import json
import mmap
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from filelock import FileLock
from torch import Tensor

from spkid_torch.audio.clips import Clip
from spkid_torch.audio.decoding import Source
from spkid_torch.audio.extraction import Extractor, Outcome
from spkid_torch.audio.speech import Speech
from spkid_torch.corpora import checked, memo
from spkid_torch.corpora.keys import key_of, own_code, plugin_code
from spkid_torch.errors import AudioError, CorpusError, SpkidError
from spkid_torch.frames import Frames, offsets_of

LIMIT_BYTES = 20 << 30
"""Beyond this, the entries that were used longest ago are deleted."""

type Progress = Callable[[int], object]
type Row = tuple[int, str, bool]
"""A clip's number of frames, its digest, and whether it is narrowband."""


@dataclass(frozen=True)
class Features:
    """The features of a list of clips, with an utterance, a digest and a flag for each."""

    key: str
    frames: Frames
    digests: list[str]
    narrowband: list[bool]

    @classmethod
    def of(cls, key: str, values: Tensor, rows: Sequence[Row]) -> Self:
        lengths, digests, narrowband = zip(*rows, strict=True)
        return cls(
            key, Frames(values, offsets_of(torch.tensor(lengths))), [*digests], [*narrowband]
        )

    def select(self, rows: list[int], folder: Path | None) -> Frames:
        """These utterances: a view if they are consecutive, and else a mapped copy in `folder`."""
        if rows == list(range(rows[0], rows[0] + len(rows))):
            return self.frames.slice(rows[0], rows[-1] + 1)
        if folder is None:
            return self.frames.select(torch.tensor(rows))
        utterances = self.frames.unpack()
        with tempfile.TemporaryFile(dir=folder) as file:
            file.writelines(utterances[row].numpy().data for row in rows)
            file.flush()
            values = torch.frombuffer(mmap.mmap(file.fileno(), 0), dtype=torch.float32)
        return Frames(values.view(-1, self.frames.dim), offsets_of(self.frames.lengths[rows]))


def features_key(clips: Sequence[Clip], extractor: Extractor) -> str:
    """It follows the code that makes features, and no other."""
    front_end, contents = extractor.front_end, memo.contents(clip.path for clip in clips)
    condition = extractor.condition
    return key_of(
        [(content, clip.start, clip.end) for clip, content in zip(clips, contents, strict=True)],
        own_code("audio", "features", "frames.py", "corpora/cache.py"),
        plugin_code(type(front_end)),
        front_end.description(),
        {name: tensor.tolist() for name, tensor in front_end.state_dict().items()},
        [extractor.reading, front_end.device.type],
        condition and [repr(condition), memo.contents([*condition[1].rooms, *condition[1].sounds])],
    )


def extracted(sources: Sequence[Source], extractor: Extractor, progress: Progress) -> Features:
    """Features in memory, for speech that is in no file or must leave no trace."""
    parts: list[Tensor] = []
    rows = _extract(extractor.batches(sources), extractor, parts.append, progress)
    return Features.of(key_of(rows), torch.cat(parts), rows)


def cached_features(
    clips: Sequence[Clip], extractor: Extractor, folder: Path, progress: Progress = lambda _: None
) -> Features:
    """Extract once, however many jobs ask. A `CorpusError` lists every clip that is unusable.

    The frames are a mapping of the file, which the system reads in blocks as they are needed.
    """
    key, dim = features_key(clips, extractor), extractor.front_end.dim
    values, index = folder / f"{key}.frames", folder / f"{key}.index"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # Features are biometric data.
    with FileLock(folder / f"{key}.lock", mode=0o600):
        content, rows = checked.read(values), checked.read(index)
        if content is None or rows is None:
            with checked.writing(values) as write:
                read = extractor.detected(clips, memo.decoded(clips, extractor))
                found = _extract(read, extractor, lambda part: write(part.numpy().data), progress)
            with checked.writing(index) as write:
                write(json.dumps(found).encode())
            content, rows = checked.read(values), checked.read(index)
        if content is None or rows is None:
            raise SpkidError(f"{values}: was lost as it was written; give another cache")
        mapped = torch.frombuffer(content, dtype=torch.float32)
        values.touch()
        index.touch()
    _trim(folder, keep=key)
    return Features.of(key, mapped.view(-1, dim), json.loads(bytes(rows)))


def _extract(
    batches: Iterable[list[Outcome]],
    extractor: Extractor,
    keep: Callable[[Tensor], object],
    progress: Progress,
) -> list[Row]:
    rows: list[Row] = []
    problems: list[str] = []
    for outcomes in batches:
        clips = [each for each in outcomes if isinstance(each, Speech)]
        frames = extractor.frames(clips) if clips else None
        lengths = iter(frames.lengths.tolist() if frames else [])
        for outcome in outcomes:
            if isinstance(outcome, AudioError):
                problems.append(str(outcome))
            else:
                rows.append((next(lengths), outcome.digest, outcome.narrowband))
        if frames and not problems:
            keep(frames.values.cpu())
        progress(len(outcomes))
    if problems:
        raise CorpusError(*problems)
    return rows


def _trim(folder: Path, keep: str) -> None:
    with suppress(FileNotFoundError):  # Another job is trimming too.
        entries = [(path.stat(), path) for path in folder.iterdir() if path.suffix != ".lock"]
        used = 0
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            used += status.st_size
            if used > LIMIT_BYTES and path.stem != keep:
                path.unlink()
