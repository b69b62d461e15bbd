"""What every decoder gives: a header, and samples a chunk at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

CHUNK = 1 << 20  # Samples held at a time, over all channels.

type Chunks = Iterator[tuple[int, np.ndarray]]


class UnusableError(Exception):
    """The cause and the remedy of an `AudioError`, raised where the clip's name is not known."""


class DamagedError(UnusableError):
    """The file is audio, but not all of it can be read."""

    def __str__(self) -> str:
        return "is cut short or damaged; copy, download or export it again"


@dataclass(frozen=True)
class OpenAudio:
    """Open audio. A frame is one sample of each channel.

    `chunks(first, last)` yields the frames of that range, or those of them that exist, as float32
    `(frames, channels)`, each chunk after its position. Positions skip a container's gaps, and a
    range that ends in one ends with an empty chunk. `frames` is the header's count, or None where
    it gives none to rely on.
    """

    rate: int
    channels: int
    frames: int | None
    chunks: Callable[[int, int], Chunks]
    lossy: bool = False
