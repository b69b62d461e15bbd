"""The one interface by which speakers are enrolled, removed and scored."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import layer_norm, normalize

from spkid_torch import kernels
from spkid_torch.calibration import Roster
from spkid_torch.devices import no_autocast
from spkid_torch.errors import SettingError, SpkidError, require
from spkid_torch.frames import Frames
from spkid_torch.models.labelled import Labelled
from spkid_torch.models.pruning import pruned_scores
from spkid_torch.parts import Part

if TYPE_CHECKING:
    from spkid_torch.models.recipe import Recipe

_RIVALS = 5


class Batch(NamedTuple):
    """Clips with their speakers' numbers. Each speaker's lie together."""

    frames: Frames
    labels: Tensor
    digests: Sequence[str] = ()


class Comparison(NamedTuple):
    """How some of a `speaker`'s clips, numbered as they were enrolled, score for an `other`."""

    speaker: int
    other: int
    score: float
    clips: Sequence[int] = ()


class Likeness(NamedTuple):
    """What an enrolment shows of clips that may be under the wrong name."""

    within: Sequence[Comparison] = ()
    """Parts of a speaker's audio against the rest."""
    known: Sequence[Comparison] = ()
    """A known speaker's new audio against whoever it is most like."""
    new: Sequence[Comparison] = ()
    """A new speaker against the most alike of those before them."""


class SpeakerModel(Part, ABC):
    """All speakers, numbered from 0. Enrolling and removing give a new model."""

    independent: ClassVar[bool] = True
    """Whether a speaker's normalised scores stay the same when others come and go."""

    @property
    def kind(self) -> str:
        return self.type_name

    @property
    @abstractmethod
    def normalisation(self) -> str:
        """What `normalised` does, in words."""

    @property
    @abstractmethod
    def speakers(self) -> int: ...

    @property
    def cohort(self) -> list[str]:
        """Whose each of the vectors is that scores are normalised against."""
        return []

    @abstractmethod
    def forward(self, frames: Frames) -> Tensor:
        """Scores, `(utterances, speakers)`. Higher is better."""

    def shortlist(self, frames: Frames, top: int, fewest: int = 20) -> Tensor:
        """The same scores for the `top` speakers. All but the `fewest` best may get -inf."""
        return self(frames)

    def examine(self, frames: Frames) -> tuple[Tensor, Tensor]:
        """The scores, and how each utterance's least alike parts score for each other, or inf."""
        return self(frames), torch.full((len(frames),), torch.inf, dtype=torch.float32)

    def embed(self, frames: Frames) -> Tensor:
        """Unit vectors whose cosines tell voices apart. By default, of whom each is most like."""
        scores = self(frames)
        return normalize((3 * layer_norm(scores, scores.shape[1:])).softmax(1))

    def normalised(self, scores: Tensor) -> Tensor:
        """Scores that can be compared between utterances, and so with a threshold."""
        return scores

    def roster(self) -> Roster:
        """What a calibrator may know of the enrolled speakers."""
        return Roster.plain(self.speakers)

    @abstractmethod
    def enroll(
        self, batches: Iterable[Batch], names: Sequence[str], recipe: "Recipe"
    ) -> tuple[Self, Likeness]:
        """Take in more speech. `names` are the known speakers' and then the new ones'."""

    @abstractmethod
    def remove(self, speaker: int) -> Self: ...

    def with_cohort_renamed(self, old: str, new: str | None) -> Self:
        """None takes that person's vectors out."""
        return self

    def merge(self, other: Self, moves: Sequence[tuple[int, int]], names: Sequence[str]) -> Self:
        """Add speakers of the `other` to these of this model, which may be new."""
        raise SettingError(f"{self.kind} cannot be merged; enrol or train with all the audio")

    def remove_clip(self, speaker: int, digest: str, frames: Frames | None) -> Self:
        raise SettingError(f"{self.kind} keep no clip apart; enroll --replace with the others")

    def plain(self, frames: Tensor) -> Tensor:
        """The scores of one clip's `(frames, dim)`, in operations that ONNX has."""
        raise SettingError(f"{self.kind} cannot be exported")

    def emptied(self) -> Self:
        """The background alone, for other speakers to be enrolled on."""
        raise SpkidError(f"holds {self.kind}, which embed nothing; use campplus or a supervector")

    def summed(self, frames: Frames) -> Tensor:
        """Each utterance's statistics, in a model that can be `emptied`."""
        raise NotImplementedError

    def compared(self, enrolled: Tensor, tests: Tensor) -> tuple[Tensor, Roster, Tensor]:
        """Scores `(tests, enrolled)`, the enrolled as if each were alone, and the tests' frames."""
        raise NotImplementedError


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

    def plain(self, frames: Tensor) -> Tensor:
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
