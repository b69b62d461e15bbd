"""From sources to features: decoded on all cores, and transformed in batches."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from spkid_torch.data.audio import Source, name_of
from spkid_torch.data.speech import Speech, load_speech
from spkid_torch.errors import AudioError
from spkid_torch.features import MFCC
from spkid_torch.frames import Frames

_BATCH_SAMPLES = 1 << 23

T = TypeVar("T")
R = TypeVar("R")


class Batch(NamedTuple):
    """Consecutive sources, and the frames of those that are `Speech`, if any."""

    outcomes: list[Speech | AudioError]
    frames: Frames | None


@dataclass(frozen=True)
class Extractor:
    """Reads audio as one model needs it."""

    mfcc: MFCC
    channel: int | None = None
    shortest: float = 0.25
    """The fewest seconds of sound in a usable clip."""
    whole_band: bool = False
    """Whether telephone-band audio in a file of a higher rate is refused."""

    @property
    def reading(self) -> tuple[object, ...]:
        """All that `read` depends on."""
        settings = self.mfcc.settings
        return (
            settings.sample_rate,
            settings.longest_pause,
            self.channel,
            self._shortest,
            self.whole_band,
        )

    @property
    def _shortest(self) -> float:
        return max(self.shortest, self.mfcc.settings.frame_seconds + 0.001)

    def batches(self, sources: Iterable[Source]) -> Iterator[Batch]:
        """Only a batch of audio is in memory at a time."""
        return self.transform(on_all_cores(self.read, sources))

    def transform(self, read: Iterable[Speech | AudioError]) -> Iterator[Batch]:
        outcomes: list[Speech | AudioError] = []
        samples = 0
        for outcome in read:
            outcomes.append(outcome)
            samples += len(outcome.samples) if isinstance(outcome, Speech) else 0
            if samples >= _BATCH_SAMPLES:
                yield self._batch(outcomes)
                outcomes, samples = [], 0
        if outcomes:
            yield self._batch(outcomes)

    def each(self, sources: Iterable[Source]) -> Iterator[tuple[str, Tensor] | AudioError]:
        """Each source's digest and frames."""
        for outcomes, frames in self.batches(sources):
            utterances = iter(frames.unpack() if frames else ())
            yield from (
                (o.digest, next(utterances)) if isinstance(o, Speech) else o for o in outcomes
            )

    def read(self, source: Source, longest_pause: float | None = None) -> Speech | AudioError:
        settings = self.mfcc.settings
        try:
            speech = load_speech(
                source,
                settings.sample_rate,
                channel=self.channel,
                longest_pause=longest_pause or settings.longest_pause,
                shortest=self._shortest,
            )
        except AudioError as error:
            return error
        return narrowband(source) if speech.narrowband and self.whole_band else speech

    def _batch(self, outcomes: list[Speech | AudioError]) -> Batch:
        waveforms = [torch.from_numpy(o.samples) for o in outcomes if isinstance(o, Speech)]
        return Batch(outcomes, self.mfcc(waveforms) if waveforms else None)


def narrowband(source: Source) -> AudioError:
    return AudioError(
        f"{name_of(source)}: holds only the telephone band, and the model listens above it;"
        " use a model trained with features.sample_rate=8000"
    )


def on_all_cores(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map` on as many threads as torch may use, staying only a little ahead of the caller."""
    workers = torch.get_num_threads()
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
