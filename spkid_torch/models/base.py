"""What all speaker models share."""

from abc import ABC, abstractmethod
from typing import ClassVar

from torch import Tensor, nn

from spkid_torch import kernels
from spkid_torch.frames import Frames


class SpeakerModel(nn.Module, ABC):
    """All speakers' parameters as buffers, so that `type(model)(**model.state_dict())` copies it."""

    kind: ClassVar[str]
    """Its name in a model file."""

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


class FrameModel(SpeakerModel):
    """A model that scores an utterance by the mean of its frames' scores."""

    @abstractmethod
    def form(self) -> kernels.Form: ...

    def forward(self, frames: Frames | Tensor) -> Tensor:
        """Scores, `(utterances, speakers)`. Higher is better.

        `Frames` go through the kernels. A tensor `(utterances, frames, dim)` goes through plain
        torch operations, which autograd, `torch.export` and ONNX can follow.
        """
        if isinstance(frames, Tensor):
            return self.form().dense(frames).mean(-2)
        return (kernels.score(frames, self.form()) / frames.lengths.unsqueeze(1)).float()
