"""What codebooks and mixtures share: scoring frame by frame, and enrolling by training."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor

from spkid_torch import kernels
from spkid_torch.devices import no_autocast
from spkid_torch.errors import require
from spkid_torch.frames import Frames
from spkid_torch.models.base import Batch, Likeness, SpeakerModel
from spkid_torch.models.labelled import Labelled
from spkid_torch.models.pruning import pruned_scores

if TYPE_CHECKING:
    from spkid_torch.models.recipe import Recipe

_RIVALS = 5


class FrameModel(SpeakerModel):
    """A model that scores an utterance by the mean of its frames' scores.

    A buffer of one axis is shared. Every other has the speakers on its first.
    """

    independent = False
    normalisation = "the lead over the five best other speakers"

    def __init__(self, **buffers: Tensor) -> None:
        super().__init__()
        self.register_buffers(**buffers)

    @abstractmethod
    def form(self) -> kernels.Form: ...

    @no_autocast()
    def forward(self, frames: Frames | Tensor) -> Tensor:
        """Scores, `(utterances, speakers)`. Higher is better.

        `Frames` go through the kernels. A tensor `(utterances, frames, dim)` goes through plain
        torch operations, which autograd, `torch.export` and ONNX can follow.
        """
        if isinstance(frames, Tensor):
            return self.form().dense(frames).mean(-2)
        return (kernels.score(frames, self.form()) / frames.lengths.unsqueeze(1)).float()

    def exportable(self, frames: Tensor) -> Tensor:
        return self.derived(self.form).dense(frames).mean(0, keepdim=True)

    @no_autocast()
    def shortlist(self, frames: Frames, top: int, fewest: int = 20) -> Tensor:
        return pruned_scores(frames, self.derived(self.form), top, fewest)

    def normalised(self, scores: Tensor) -> Tensor:
        """The lead over the best other speakers, since a score alone mostly tells what was said."""
        count = min(_RIVALS, self.speakers - 1)
        if not count:
            return scores
        best = scores.topk(count + 1).values
        return scores - (best.sum(1, keepdim=True) - scores.maximum(best[:, -1:])) / count

    def enroll(
        self, batches: Iterable[Batch], names: Sequence[str], recipe: "Recipe"
    ) -> tuple[Self, Likeness]:
        """Run the model's own recipe on the new speakers alone."""
        for key, stage in recipe.stages:
            require(
                not (stage.discriminative or stage.pools_speakers),
                f"{key.upper()} trained this model's speakers against each other, so one added"
                " later would be judged unfairly; run spkid-train again with everyone, or enrol"
                " into a new file",
            )
        if not (batches := list(batches)):
            return self, Likeness()
        labels, order = torch.cat([batch.labels for batch in batches]).sort(stable=True)
        require(
            int(labels[0]) >= self.speakers,
            f"{names[int(labels[0])]} is enrolled, and {self.kind} cannot take more speech;"
            " remove the speaker and enrol all their recordings at once",
        )
        clips = [clip for batch in batches for clip in batch.frames.unpack()]
        speech = Labelled(Frames.pack([clips[at] for at in order.tolist()]), labels - self.speakers)
        fewest, speaker = speech.by_speaker.lengths.min(0)
        require(
            int(fewest) >= recipe.least_frames,
            f"{names[self.speakers + int(speaker)]}: too little speech; give more",
        )
        return self.joined(recipe.trained(speech)), Likeness()

    def remove(self, speaker: int) -> Self:
        return self._changed(lambda _, own: torch.cat([own[:speaker], own[speaker + 1 :]]))

    def joined(self, *others: Self) -> Self:
        """This model's speakers and then the others'."""
        if not others:
            return self
        return self._changed(
            lambda name, own: torch.cat([own, *(o.get_buffer(name) for o in others)])
        )

    def only(self, speakers: Tensor | slice) -> Self:
        """A slice shares this model's memory, so updating it updates this model."""
        return self._changed(lambda _, own: own[speakers])

    def _changed(self, change: Callable[[str, Tensor], Tensor]) -> Self:
        buffers = self.named_buffers(remove_duplicate=False)
        return type(self)(**{k: change(k, v) if v.ndim > 1 else v for k, v in buffers})
