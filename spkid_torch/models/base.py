"""What all speaker models share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from spkid_torch import kernels
from spkid_torch.devices import no_autocast
from spkid_torch.frames import Frames

_COHORT = 5


class SpeakerModel(nn.Module, ABC):
    """Holds all speakers in buffers, so that `type(model)(**model.state_dict())` rebuilds it."""

    kind: ClassVar[str]
    """Its name in a model file."""
    normalisation: ClassVar[str]
    """What `evidence` is, in words."""

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__()
        for name, value in buffers.items():
            self.register_buffer(name, value)

    @property
    @abstractmethod
    def speakers(self) -> int: ...

    @abstractmethod
    def forward(self, frames: Frames) -> Tensor:
        """Scores, `(utterances, speakers)`. Higher is better."""

    @abstractmethod
    def without(self, speaker: int) -> Self:
        """A model with none of this speaker's own parameters."""

    def evidence(self, scores: Tensor) -> Tensor:
        """What a threshold is applied to: scores that can be compared between utterances."""
        return scores

    def threshold(self, false_accept: float, among: int) -> float | None:
        """What this share of strangers pass for any of `among` speakers, if the model knows."""
        return None


class FrameModel(SpeakerModel):
    """A model that scores an utterance by the mean of its frames' scores.

    A buffer of one axis is shared. Every other has the speakers on its first.
    """

    normalisation = "the lead over the five best other speakers"

    _kept: tuple[object, object, kernels.Form] | None = None

    @abstractmethod
    def form(self) -> kernels.Form: ...

    def kept_form(self) -> kernels.Form:
        """The form, made again only when a buffer has changed. It can cost more than pruning."""
        buffers = list(self.buffers())  # Kept too, so that no other tensor takes their ids.
        state = [(id(each), each.is_inference() or each._version) for each in buffers]
        if self._kept is None or self._kept[0] != state:
            self._kept = state, buffers, self.form()
        return self._kept[2]

    @no_autocast()
    def forward(self, frames: Frames | Tensor) -> Tensor:
        """Scores, `(utterances, speakers)`. Higher is better.

        `Frames` go through the kernels. A tensor `(utterances, frames, dim)` goes through plain
        torch operations, which autograd, `torch.export` and ONNX can follow.
        """
        if isinstance(frames, Tensor):
            return self.form().dense(frames).mean(-2)
        return (kernels.score(frames, self.form()) / frames.lengths.unsqueeze(1)).float()

    def evidence(self, scores: Tensor) -> Tensor:
        """The lead over the best other speakers, since a score alone mostly tells what was said."""
        count = min(_COHORT, self.speakers - 1)
        if not count:
            return scores
        best = scores.topk(count + 1).values
        return scores - (best.sum(1, keepdim=True) - scores.maximum(best[:, -1:])) / count

    def joined(self, *others: Self) -> Self:
        """This model's speakers and then the others'."""
        if not others:
            return self
        return self._changed(
            lambda name, own: torch.cat([own, *(o.get_buffer(name) for o in others)])
        )

    def only(self, speakers: Tensor | slice) -> Self:
        return self._changed(lambda _, own: own[speakers])

    def without(self, speaker: int) -> Self:
        return self._changed(lambda _, own: torch.cat([own[:speaker], own[speaker + 1 :]]))

    def _changed(self, change: Callable[[str, Tensor], Tensor]) -> Self:
        buffers = self.named_buffers(remove_duplicate=False)
        return type(self)(**{k: change(k, v) if v.ndim > 1 else v for k, v in buffers})
