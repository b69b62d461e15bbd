"""Naming the speaker of live audio, as it arrives."""

from collections import deque
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import soxr
import torch
from torch import Tensor

from spkid_torch import scoring
from spkid_torch.audio import arrays, vad
from spkid_torch.audio.decoding import MAX_RATE
from spkid_torch.audio.extraction import Extractor
from spkid_torch.audio.streams import UnusableError
from spkid_torch.errors import AudioError, TooLittleSoundError, require
from spkid_torch.storage import Stored

# In VAD's chunks of 32 ms.
_HOP, _FIRST, _WINDOW, _MOST = 9, 25, 45, 250
_PAUSE, _MARGIN, _FEWEST = 20, 3, 12

_MOST_CHANNELS = 32


@dataclass(frozen=True)
class Event:
    """A turn so far, in seconds from the stream's start. `speaker` is None for a stranger.

    Later events with the same `start` revise it, until one is `final`.
    """

    start: float
    end: float
    speaker: str | None
    score: float
    final: bool


@dataclass
class _Turn:
    start: int
    chunks: deque[tuple[int, np.ndarray]] = field(default_factory=lambda: deque(maxlen=_MOST))
    """The latest speech, with each chunk's place in the stream."""
    sure: int = 0
    """How many chunks were surely speech."""
    judged: Tensor | None = None
    """The running mean of its windows' scores and thresholds, `(2, speakers)`."""
    windows: int = 0
    doubts: int = 0
    """How many of the latest windows were someone else's."""


class Stream:
    """`Identifier.stream` makes one. It keeps the model as it then was, and is for one thread."""

    def __init__(
        self, stored: Stored, extractor: Extractor, sample_rate: int, false_accept: float | None
    ) -> None:
        stored.threshold(false_accept)  # Refuses a bad rate, and a model with nobody in it.
        rate = stored.front_end.sample_rate
        lowest = 8000 if stored.telephone else rate
        require(rate <= vad.RATE, f"a model for {rate} Hz cannot listen live; use 16000 or less")
        fits = isinstance(sample_rate, int | np.integer) and lowest <= sample_rate <= MAX_RATE
        rule = f"a whole number from {lowest} to {MAX_RATE}"
        require(fits, f"sample_rate={sample_rate}: must be {rule}")
        self._stored, self._extractor, self._false_accept = stored, extractor, false_accept
        self._rate = int(sample_rate)
        self._resampler = soxr.ResampleStream(self._rate, vad.RATE, 1)
        self._odd, self._raw, self._samples = b"", np.zeros(0, "f"), np.zeros(vad.CONTEXT, "f")
        self._state: vad.State | None = None
        self._turn: _Turn | None = None
        self._place, self._quiet, self._closed = 0, _PAUSE, False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def feed(self, chunk: Any) -> list[Event]:
        """Take an array, `(samples,)` or `(samples, channels)`, or 16-bit little-endian bytes."""
        require(not self._closed, "the stream is closed; open another")
        self._raw = np.concatenate([self._raw, self._mono(chunk)])
        size, events = self._rate // 25, []  # Whole blocks, so that chunk sizes change nothing.
        whole = len(self._raw) // size * size
        for at in range(0, whole, size):
            events += self._take(self._resampler.resample_chunk(self._raw[at : at + size]))
        self._raw = self._raw[whole:]
        return events

    def close(self) -> list[Event]:
        """Gives the last events."""
        if self._closed:
            return []
        self._closed = True
        return [*self._take(self._resampler.resample_chunk(self._raw, last=True)), *self._finish()]

    def _mono(self, chunk: Any) -> np.ndarray:
        if arrays.is_bytes(chunk):  # A sample may be split between two chunks.
            content = self._odd + bytes(chunk)
            chunk, self._odd = content[: len(content) & ~1], content[len(content) & ~1 :]
        if not len(chunk):
            return np.zeros(0, "f")
        # A brief chunk may have more channels than samples, so time need not be its longer axis.
        shape: tuple[int, ...] = getattr(chunk, "shape", ())
        brief = len(shape) == 2 and shape[0] < shape[1] <= _MOST_CHANNELS
        try:
            stream = arrays.open_stream(chunk.reshape(-1) if brief else chunk, self._rate, None)
            samples = np.concatenate([part for _, part in stream.chunks(0, 1 << 62)])
            samples = samples.reshape(shape) if brief else samples
        except UnusableError as error:
            raise AudioError(f"chunk: {error}") from error
        channel = self._extractor.channel
        require((channel or 0) < samples.shape[1], f"the chunk has no channel {channel}")
        if not np.isfinite(samples).all():
            raise AudioError("chunk: holds NaN or infinite samples; check its source")
        return samples.mean(1) if channel is None else samples[:, channel]

    def _take(self, samples: np.ndarray) -> list[Event]:
        self._samples, events = np.concatenate([self._samples, samples]), []
        while count := min((len(self._samples) - vad.CONTEXT) // vad.CHUNK, _HOP):
            if count < _HOP and not self._closed:
                break
            hop = self._samples[: vad.CONTEXT + count * vad.CHUNK]
            self._samples = self._samples[count * vad.CHUNK :]
            probabilities, self._state = vad.following(hop, self._state)
            events += self._advance(hop[vad.CONTEXT :].reshape(count, -1), probabilities)
        return events

    def _advance(self, chunks: np.ndarray, probabilities: np.ndarray) -> list[Event]:
        events, grown = [], False
        for chunk, probability in zip(chunks, probabilities, strict=True):
            self._quiet = 0 if probability > vad.SPEECH else self._quiet + 1
            if self._quiet <= _MARGIN:
                self._turn, grown = self._turn or _Turn(self._place), True
                self._turn.chunks.append((self._place, chunk))
                self._turn.sure += bool(probability > vad.SURE)
            elif self._quiet == _PAUSE:
                events += self._finish()
            self._place += 1
        if grown and self._turn and len(self._turn.chunks) >= _FIRST and self._turn.sure >= _FEWEST:
            events += self._follow(self._turn)
        return events

    def _follow(self, turn: _Turn) -> list[Event]:
        """Judge the latest window. Another's name, or two strangers' windows, begin a new turn."""
        if (window := self._judged(list(turn.chunks)[-_WINDOW:])) is None:
            return []
        events = []
        if len(turn.chunks) <= _WINDOW and not turn.doubts:  # It holds all the earlier ones.
            turn.judged, turn.windows = None, 0
        if turn.judged is not None:
            known, latest = (
                self._event(turn, each, False).speaker for each in (turn.judged, window)
            )
            own = int(turn.judged[0].argmax())
            # Crossing the threshold is no change, unless one side lies well under it.
            fell, rose = (x[0, own] < 0.7 * x[1, own].clamp_min(0) for x in (window, turn.judged))
            another = latest and latest != known and (rose or int(window[0].argmax()) != own)
            turn.doubts = 2 if another else (turn.doubts + 1) * bool(known and fell)
        if turn.doubts >= 2:
            count = min(_WINDOW - _HOP, len(turn.chunks) - 1)
            moved = [turn.chunks.pop() for _ in range(count)][::-1]
            events = self._finish()
            turn = self._turn = _Turn(moved[0][0], deque(moved, _MOST), _FEWEST)
        if not turn.doubts:
            turn.windows = min(turn.windows + 1, _MOST // _HOP)
            earlier = window if turn.judged is None else turn.judged
            turn.judged = earlier + (window - earlier) / turn.windows
        assert turn.judged is not None
        return [*events, self._event(turn, turn.judged, False)]

    def _finish(self) -> list[Event]:
        """The turn's last seconds are judged as one clip."""
        turn, self._turn = self._turn, None
        if turn is None or turn.sure < _FEWEST:
            return []
        judged = self._judged(list(turn.chunks))
        judged = turn.judged if judged is None else judged
        return [] if judged is None else [self._event(turn, judged, True)]

    def _judged(self, chunks: list[tuple[int, np.ndarray]]) -> Tensor | None:
        stored, extractor = self._stored, replace(self._extractor, channel=None)  # It is mono now.
        clip = extractor.read((np.concatenate([chunk for _, chunk in chunks]), vad.RATE))
        if isinstance(clip, TooLittleSoundError):
            return None
        if isinstance(clip, AudioError):
            raise clip
        scored = scoring.score(stored, extractor, [clip])
        thresholds = scoring.thresholds(stored, scored, self._false_accept, claimed=False)
        scores = stored.model.normalised(scored.scores)
        return torch.cat(
            [scores, torch.full_like(scores, -1e30) if thresholds is None else thresholds]
        )

    def _event(self, turn: _Turn, judged: Tensor, final: bool) -> Event:
        best = int(judged[0].argmax())
        score, threshold = judged[:, best].tolist()
        start, end = (
            round(n * vad.CHUNK / vad.RATE, 3) for n in (turn.start, turn.chunks[-1][0] + 1)
        )
        return Event(
            start,
            end,
            self._stored.speakers[best].name if score > threshold else None,
            score,
            final,
        )
