"""Feature vectors of many utterances, packed end to end."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import torch
from torch import Tensor

PIECE = 2048
"""The most frames that are summed in float32. Longer sums are continued in float64."""


def offsets_of(lengths: Tensor) -> Tensor:
    """Where runs of these lengths begin when laid end to end, and where the last one ends."""
    return torch.nn.functional.pad(lengths.cumsum(0), (1, 0))


def ranges(lengths: Tensor) -> tuple[Tensor, Tensor]:
    """For each item of runs laid end to end: its run, and its position in that run."""
    run = torch.repeat_interleave(lengths)
    return run, torch.arange(len(run), device=run.device) - offsets_of(lengths)[run]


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
        values = torch.cat(list(utterances)).float()
        lengths = torch.tensor([len(each) for each in utterances], device=values.device)
        return cls(values, offsets_of(lengths))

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
    def pieces(self) -> Pieces:
        """Kept, because cutting waits for the device and training steps must not."""
        return self.cut(PIECE)

    def cut(self, most: int) -> Pieces:
        counts = (self.lengths + most - 1) // most
        utterances, position = ranges(counts)
        whole, count = self.lengths[utterances], counts[utterances]
        first, last = whole * position // count, whole * (position + 1) // count
        longest = int((last - first).max()) if len(first) else 0
        return Pieces(utterances, self.offsets[utterances] + first, last - first, longest)

    def to(self, device: torch.device | str) -> Self:
        return type(self)(self.values.to(device), self.offsets.to(device))

    def unpack(self) -> tuple[Tensor, ...]:
        return self.values.split(self.lengths.tolist())

    def slice(self, first: int, last: int) -> Self:
        """A view of the utterances from `first` up to `last`."""
        if first == 0 and last >= len(self):
            return self
        offsets = self.offsets[first : last + 1]
        return type(self)(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])

    def blocks(self, utterances: int) -> Iterator[Self]:
        """Views of at most this many utterances each."""
        return (self.slice(at, at + utterances) for at in range(0, len(self), utterances))

    def gather(self, starts: Tensor, lengths: Tensor) -> Self:
        """Copy new utterances out: `lengths` frames from each of `starts`."""
        run, position = ranges(lengths)
        return type(self)(self.values.index_select(0, starts[run] + position), offsets_of(lengths))

    def select(self, utterances: Tensor) -> Self:
        return self.gather(self.offsets[utterances], self.lengths[utterances])
