"""From sources to features: decoded on all cores, and transformed in batches."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import cast

import torch
from torch import Tensor

from spkid_torch.audio import vad
from spkid_torch.audio.conditions import Condition, Conditions
from spkid_torch.audio.decoding import Source, name_of
from spkid_torch.audio.speech import Speech, frame_width, load_frames, load_speech
from spkid_torch.devices import no_autocast
from spkid_torch.errors import AudioError, TooLittleSoundError, require
from spkid_torch.features import FrontEnd, Precomputed
from spkid_torch.frames import Frames

_BATCH_SAMPLES = 1 << 23


type Outcome = Speech | AudioError


@dataclass(frozen=True)
class Extractor:
    """Reads audio as one model needs it."""

    front_end: FrontEnd
    channel: int | None = None
    shortest: float = 0.25
    """The fewest seconds of sound in a usable clip."""
    bands: str = "any"
    """`wide` refuses telephone-band audio, and `both` takes it at any rate from 8 kHz."""
    detects: bool = False
    """Whether a clip in which VAD finds no speech is refused."""
    telephone: bool = False
    """Whether wideband speech goes through a simulated telephone line first."""
    condition: Condition | None = None
    """A condition that all speech is put in, before VAD hears it."""

    @property
    def reading(self) -> tuple[object, ...]:
        """All that `read` depends on."""
        rate, pause = self.front_end.sample_rate, self.front_end.longest_pause
        return rate, pause, self.channel, self._shortest, self.bands

    @property
    def _shortest(self) -> float:
        return max(self.shortest, self.front_end.frame_seconds + 0.001)

    def batches(self, sources: Sequence[Source]) -> Iterator[list[Outcome]]:
        """Each source's speech or error, in order. Only a batch of audio is in memory at a time."""
        return self.detected(sources, on_all_cores(self.read, sources))

    def detected(
        self, sources: Sequence[Source], read: Iterable[Outcome]
    ) -> Iterator[list[Outcome]]:
        batch: list[tuple[Source, Outcome]] = []
        samples = 0
        for source, outcome in zip(sources, read, strict=True):
            batch.append((source, outcome))
            samples += outcome.samples.size if isinstance(outcome, Speech) else 0
            if samples >= _BATCH_SAMPLES:
                yield self._speech_of(batch)
                batch, samples = [], 0
        if batch:
            yield self._speech_of(batch)

    def _speech_of(self, batch: list[tuple[Source, Outcome]]) -> list[Outcome]:
        outcomes, margin = [outcome for _, outcome in batch], self.front_end.speech_margin
        audio = {
            n: o for n, o in enumerate(outcomes) if isinstance(o, Speech) and o.samples.ndim == 1
        }
        for n, clip in audio.items() if self.condition else ():
            outcomes[n] = audio[n] = self._in_condition(clip)
        if audio and (self.detects or margin is not None):
            found = vad.by_block(list(audio.values()), self.front_end.sample_rate)
            for (n, clip), probabilities in zip(audio.items(), found, strict=True):
                if not vad.has_speech(probabilities):
                    outcomes[n] = no_speech(batch[n][0]) if self.detects else clip
                elif margin is not None:
                    outcomes[n] = clip.only(vad.near_speech(probabilities, margin))
        return outcomes

    def _in_condition(self, clip: Speech) -> Speech:
        assert self.condition
        (name, conditions, seed), size = self.condition, len(clip.samples) // len(clip.blocks)
        samples = torch.from_numpy(clip.samples).to(self.front_end.device)
        samples = conditions.apply(name, samples, self.front_end.sample_rate, seed + clip.digest)
        count = len(samples) // size
        return replace(
            clip, samples=samples[: count * size].cpu().numpy(), blocks=clip.blocks[:count]
        )

    def usable(self, sources: Sequence[Source]) -> Iterator[list[Speech]]:
        """Batches of speech, or in the end an `AudioError` that names every unusable clip."""
        problems: list[str] = []
        for outcomes in self.batches(sources):
            problems += [str(each) for each in outcomes if isinstance(each, AudioError)]
            if not problems:
                yield [each for each in outcomes if isinstance(each, Speech)]
        if problems:
            raise AudioError(*problems)

    def sorted_out[T](self, sources: Sequence[T]) -> tuple[list[T], list[str]]:
        """The usable sources, and what is wrong with each of the others."""
        batches = self.batches(cast(Sequence[Source], sources))
        errors = [str(o) if isinstance(o, AudioError) else "" for batch in batches for o in batch]
        usable = [source for source, error in zip(sources, errors, strict=True) if not error]
        return usable, [*filter(None, errors)]

    def whole(self, source: Source) -> Speech:
        """One recording, with its pauses."""
        if isinstance(speech := self.read(source, longest_pause=1e6), AudioError):
            raise speech
        require(speech.samples.ndim == 1, "this needs audio, not frames")
        return speech

    def each(self, sources: Sequence[Source]) -> Iterator[tuple[Speech, Tensor] | AudioError]:
        """Each source's speech and frames."""
        for outcomes in self.batches(sources):
            clips = [each for each in outcomes if isinstance(each, Speech)]
            utterances = iter(self.frames(clips).unpack() if clips else ())
            yield from ((o, next(utterances)) if isinstance(o, Speech) else o for o in outcomes)

    def frames(self, clips: Sequence[Speech]) -> Frames:
        def waveform(clip: Speech) -> Tensor:
            samples = torch.from_numpy(clip.samples)
            if clip.narrowband or not self.telephone:
                return samples
            return Conditions().apply("line", samples, self.front_end.sample_rate, clip.digest)

        return self.features(list(map(waveform, clips)))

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
                telephone=self.bands == "both",
            )
        except AudioError as error:
            return error
        return narrowband(source) if speech.narrowband and self.bands == "wide" else speech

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


def no_speech(source: Source) -> AudioError:
    return TooLittleSoundError(
        f"{name_of(source)}: holds no speech; give a recording of someone speaking"
    )


def narrowband(source: Source) -> AudioError:
    return AudioError(
        f"{name_of(source)}: holds only the telephone band, and the model listens above it;"
        " enrol into a new file, or use a model trained with features.sample_rate=8000"
    )


def on_all_cores[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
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
