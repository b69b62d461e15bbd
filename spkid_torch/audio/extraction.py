"""From sources to features: decoded on all cores, and transformed in batches."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from spkid_torch.audio.decoding import Source, name_of
from spkid_torch.audio.speech import Speech, frame_width, load_frames, load_speech
from spkid_torch.devices import no_autocast
from spkid_torch.errors import AudioError, require
from spkid_torch.features import FrontEnd, Precomputed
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

    front_end: FrontEnd
    channel: int | None = None
    shortest: float = 0.25
    """The fewest seconds of sound in a usable clip."""
    whole_band: bool = False
    """Whether telephone-band audio in a file of a higher rate is refused."""

    @property
    def reading(self) -> tuple[object, ...]:
        """All that `read` depends on."""
        rate, pause = self.front_end.sample_rate, self.front_end.longest_pause
        return rate, pause, self.channel, self._shortest, self.whole_band

    @property
    def _shortest(self) -> float:
        return max(self.shortest, self.front_end.frame_seconds + 0.001)

    def batches(self, sources: Iterable[Source]) -> Iterator[Batch]:
        """Only a batch of audio is in memory at a time."""
        return self.transform(on_all_cores(self.read, sources))

    def transform(self, read: Iterable[Speech | AudioError]) -> Iterator[Batch]:
        outcomes: list[Speech | AudioError] = []
        samples = 0
        for outcome in read:
            outcomes.append(outcome)
            samples += outcome.samples.size if isinstance(outcome, Speech) else 0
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
        front_end = self.front_end
        try:
            if isinstance(front_end, Precomputed) or frame_width(source) == front_end.dim:
                return load_frames(source, front_end.dim)
            speech = load_speech(
                source,
                front_end.sample_rate,
                channel=self.channel,
                longest_pause=longest_pause or front_end.longest_pause,
                shortest=self._shortest,
            )
        except AudioError as error:
            return error
        return narrowband(source) if speech.narrowband and self.whole_band else speech

    @no_autocast()
    @torch.no_grad()
    def features(self, clips: Sequence[Tensor]) -> Frames:
        """The frames of waveforms. A clip that is frames already stays as it is."""
        front_end, device = self.front_end, self.front_end.device
        if any(clip.ndim > 1 for clip in clips):
            return Frames.pack(
                [c.to(device) if c.ndim > 1 else self.features([c]).values for c in clips]
            )
        frames = front_end(clips)
        require(
            isinstance(frames, Frames) and (len(frames), frames.dim) == (len(clips), front_end.dim),
            f"{front_end.type_name}: must give Frames of dim={front_end.dim}, a clip an utterance",
        )
        return Frames.between(frames.values.to(device).float().contiguous(), frames.bounds)

    def _batch(self, outcomes: list[Speech | AudioError]) -> Batch:
        clips = [torch.from_numpy(o.samples) for o in outcomes if isinstance(o, Speech)]
        return Batch(outcomes, self.features(clips) if clips else None)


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
