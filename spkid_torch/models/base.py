"""The one interface by which speakers are enrolled, removed and scored."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import layer_norm, normalize

from spkid_torch.calibration import Roster
from spkid_torch.errors import SettingError, SpkidError
from spkid_torch.frames import Frames
from spkid_torch.parts import Part

if TYPE_CHECKING:
    from spkid_torch.models.recipe import Recipe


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

    def exportable(self, frames: Tensor) -> Tensor:
        """The scores of one clip's `(frames, dim)`, in operations that ONNX has."""
        raise SettingError(f"{self.kind} cannot be exported")

    def emptied(self) -> Self:
        """The background alone, for other speakers to be enrolled on."""
        raise SpkidError(f"holds {self.kind}, which embed nothing; use campplus or a supervector")
