"""Feature vectors of many utterances, packed end to end."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

PIECE = 2048
"""The most frames that are summed in float32. Longer sums are continued in float64."""


def offsets_of(lengths: Tensor) -> Tensor:
    """Where runs of these lengths begin when laid end to end, and where the last one ends."""
    return torch.nn.functional.pad(lengths.cumsum(0), (1, 0))


def ranges(lengths: Tensor, total: int | None = None) -> tuple[Tensor, Tensor]:
    """For each item of runs laid end to end: its run, and its position in that run.

    With their `total` it does not wait for the device.
    """
    run = torch.repeat_interleave(lengths, output_size=total)
    return run, torch.arange(len(run), device=run.device) - offsets_of(lengths)[run]


def sent(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """The values on a device. A copy from the host does not wait for the device's work."""
    return torch.as_tensor(values).to(device, non_blocking=device.type == "cuda")


class Pieces(NamedTuple):
    """Utterances cut into near-equal pieces. Shapes are `(pieces,)`."""

    utterances: Tensor
    starts: Tensor
    lengths: Tensor
    longest: int


@dataclass(frozen=True)
class Frames:
    """Utterance `u` is `values[offsets[u]:offsets[u + 1]]`. Nothing is padded."""

    values: Tensor
    """`(frames, dim)`, float32."""
    offsets: Tensor
    """`(utterances + 1,)`, int64, from 0 to `frames`, on the same device."""

    @classmethod
    def pack(cls, utterances: Sequence[Tensor]) -> Self:
        """Pack tensors of shape `(frames, dim)`."""
        return cls.between(
            torch.cat(list(utterances)).float(), np.cumsum([0, *map(len, utterances)])
        )

    @classmethod
    def between(cls, values: Tensor, bounds: np.ndarray) -> Self:
        """From offsets that the host holds."""
        frames = cls(values, sent(bounds, values.device))
        vars(frames)["bounds"] = bounds
        return frames

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def dim(self) -> int:
        return self.values.shape[1]

    @property
    def device(self) -> torch.device:
        return self.values.device

    @cached_property
    def lengths(self) -> Tensor:
        return self.offsets.diff()

    @cached_property
    def bounds(self) -> np.ndarray:
        """The offsets on the host, so that slicing and cutting never wait for the device."""
        return self.offsets.cpu().numpy()

    @cached_property
    def pieces(self) -> Pieces:
        utterances, bounds = self.cut(PIECE)
        table = sent(np.stack([utterances, bounds[:-1], np.diff(bounds)]), self.device)
        return Pieces(table[0], table[1], table[2], int(np.diff(bounds).max(initial=0)))

    def cut(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Near-equal pieces of at most so many frames: each one's utterance, and their bounds."""
        lengths = np.diff(self.bounds)
        counts = -(-lengths // most)
        utterances = np.repeat(np.arange(len(counts)), counts)
        position = np.arange(len(utterances)) - (counts.cumsum() - counts)[utterances]
        starts = self.bounds[utterances] + lengths[utterances] * position // counts[utterances]
        return utterances, np.append(starts, self.bounds[-1])

    def to(self, device: torch.device | str) -> Self:
        return self.between(self.values.to(device), self.bounds)

    def centred(self) -> Self:
        """Each utterance less its mean."""
        means = torch.segment_reduce(self.values, "mean", offsets=self.offsets, unsafe=True)
        each = means.repeat_interleave(self.lengths, 0, output_size=len(self.values))
        return self.between(self.values - each, self.bounds)

    def unpack(self) -> tuple[Tensor, ...]:
        return self.values.split(np.diff(self.bounds).tolist())

    def slice(self, first: int, last: int) -> Self:
        """A view of the utterances from `first` up to `last`."""
        if first == 0 and last >= len(self):
            return self
        bounds = self.bounds[first : last + 1]
        return self.between(self.values[bounds[0] : bounds[-1]], bounds - bounds[0])

    def blocks(self, utterances: int) -> Iterator[Self]:
        """Views of at most this many utterances each."""
        return (self.slice(at, at + utterances) for at in range(0, len(self), utterances))

    def gather(self, starts: Tensor, lengths: Tensor) -> Self:
        """Copy new utterances out: `lengths` frames from each of `starts`."""
        run, position = ranges(lengths)
        return type(self)(self.values.index_select(0, starts[run] + position), offsets_of(lengths))

    def select(self, utterances: Tensor | np.ndarray) -> Self:
        bounds = self.bounds
        return self.pack([self.values[bounds[u] : bounds[u + 1]] for u in utterances.tolist()])
