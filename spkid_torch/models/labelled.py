"""Frames with their speakers, and validation speech held out of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from spkid_torch import kernels
from spkid_torch.errors import require
from spkid_torch.frames import Frames, ranges, sent

_LEAST_VARIANCE = 1e-4
_PARAMETERS_AT_ONCE, _FEWEST_AT_ONCE = 1 << 18, 32
_SCORES_AT_ONCE = 1 << 23
_MOST_HELD = 2_000_000  # Frames, so that holding out never copies a large corpus.


@dataclass(frozen=True)
class Labelled:
    """Utterances sorted by speaker. Speakers are numbered from 0 and each has an utterance."""

    frames: Frames
    labels: Tensor
    """`(utterances,)`."""
    firsts: np.ndarray = field(init=False, repr=False, compare=False)
    """On the host: each speaker's first utterance, and then the number of utterances."""
    _cuts: dict[int, Self] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        steps = np.diff(self.labels.cpu().numpy(), prepend=-1)
        in_order = len(steps) == len(self.frames) > 0 and steps[0] == 1
        require(
            bool(in_order and ((steps == 0) | (steps == 1)).all()),
            "each utterance needs a label, and they must rise from 0 without gaps",
        )
        firsts = np.append(steps.nonzero(), len(steps))
        vars(self).update(firsts=firsts, labels=sent(self.labels, self.frames.device))

    def to(self, device: torch.device) -> Self:
        return type(self)(self.frames.to(device), self.labels)

    @cached_property
    def clips(self) -> Tensor:
        """Each speaker's number of utterances."""
        return sent(np.diff(self.firsts), self.frames.device)

    @property
    def speakers(self) -> int:
        return len(self.firsts) - 1

    @cached_property
    def everyone(self) -> Tensor:
        return torch.arange(self.speakers, device=self.labels.device)

    @cached_property
    def by_speaker(self) -> Frames:
        """The same frames as one utterance a speaker."""
        return Frames.between(self.frames.values, self.frames.bounds[self.firsts])

    def accumulate(
        self, form: kernels.Form, active: Tensor | None = None, order: int = 2
    ) -> kernels.Statistics:
        """Each (`active`) speaker's statistics under their own model."""
        return kernels.accumulate(self.by_speaker, form, self.everyone, active, order=order)

    @cached_property
    def origin(self) -> Tensor:
        """The mean frame, `(dim,)`."""
        whole = self._one_cell(self.frames.values.new_zeros(self.frames.dim))
        return (whole.sums.sum((0, 1)) / whole.counts.sum()).float()

    @cached_property
    def spread(self) -> Tensor:
        """Each speaker's variance, `(speakers, 1, dim)`. Never 0, so that it can set floors."""
        return self._one_cell(self.origin).variances().clamp_min(_LEAST_VARIANCE)

    def _one_cell(self, origin: Tensor) -> kernels.Statistics:
        centres = origin.expand(self.speakers, 1, -1)
        return self.accumulate(kernels.Form.quadratic(origin, centres, origin * 0, 0.0, soft=False))

    def scores(self, form: kernels.Form, rough: bool) -> Iterator[tuple[Tensor, Tensor]]:
        """Summed scores `(utterances, speakers)` with their labels, a block at a time."""
        count = max(1, _SCORES_AT_ONCE // self.speakers)
        for frames, labels in zip(self.frames.blocks(count), self.labels.split(count), strict=True):
            yield kernels.score(frames, form, rough=rough), labels

    def parts(self, size: int) -> Iterator[tuple[slice, "Labelled"]]:
        """Blocks of speakers whose statistics for `size` components stay in a CPU's cache."""
        count = max(_PARAMETERS_AT_ONCE // (size * self.frames.dim), _FEWEST_AT_ONCE)
        if not self.labels.is_cpu or count >= self.speakers:
            yield slice(None), self
            return
        for first in range(0, self.speakers, count):
            rows, frames = slice(first, first + count), self.by_speaker.slice(first, first + count)
            part = Labelled(frames, torch.arange(len(frames)))
            vars(part).update(origin=self.origin, spread=self.spread[rows])
            yield rows, part

    def cut(self, longest: int) -> Self:
        """The same frames, with each utterance cut into near-equal parts."""
        if longest not in self._cuts:
            utterances, bounds = self.frames.cut(longest)
            labels = torch.from_numpy(self.firsts.searchsorted(utterances, "right") - 1)
            self._cuts[longest] = type(self)(Frames.between(self.frames.values, bounds), labels)
        return self._cuts[longest]

    def joined(self, *others: "Labelled") -> "Labelled":
        """With more utterances of the same speakers."""
        if not others:
            return self
        labels, order = torch.cat([each.labels for each in (self, *others)]).sort(stable=True)
        clips = [clip for each in (self, *others) for clip in each.frames.unpack()]
        return Labelled(Frames.pack([clips[at] for at in order.tolist()]), labels)

    def hold_out(
        self, fraction: float, seed: int, units: Tensor | None = None, copies: Sequence[Frames] = ()
    ) -> tuple["Labelled", "Labelled"]:
        """Speech to fit on, with its `copies`, and speech to validate on, of the same speakers.

        A speaker gives whole `units`, such as sessions, which are numbered in rising order of
        speaker and by default are utterances. One with a single utterance gives its end.
        A large corpus is represented by a seeded choice of its speakers.
        """
        generator, device = torch.Generator().manual_seed(seed), self.labels.device
        shuffled = torch.randperm(self.speakers, generator=generator).to(device)
        sizes = self.by_speaker.lengths[shuffled].cumsum(0) * (1 + len(copies))
        chosen = torch.isin(self.labels, shuffled[: max(2, int((sizes <= _MOST_HELD).sum()))])

        units = torch.arange(len(self.labels), device=device) if units is None else units
        owners = self.labels.new_zeros(int(units.max()) + 1).index_put_([units], self.labels)
        draws = torch.rand(len(owners), generator=generator, dtype=torch.float64).to(device)
        place = ranges(owners.bincount())[1][(owners + draws).argsort().argsort()][units]
        count, lengths = owners.bincount()[self.labels], self.frames.lengths
        held = place < (fraction * count).round().clamp_min(1).minimum(count - 1)
        tail = torch.where(count == 1, (fraction * lengths).ceil().long(), held * lengths)
        head = torch.where(count == 1, (lengths - tail).clamp_min(1), lengths - tail)

        def part(frames: Frames, starts: Tensor, lengths: Tensor) -> Labelled:
            kept = chosen & (lengths > 0)
            _, labels = self.labels[kept].unique(return_inverse=True)
            return Labelled(frames.gather(starts[kept], lengths[kept]), labels)

        fitted = [
            part(f, f.offsets[:-1], -(-f.lengths * head // lengths)) for f in (self.frames, *copies)
        ]
        return Labelled.joined(*fitted), part(self.frames, self.frames.offsets[1:] - tail, tail)
