"""A recipe is a list of stages, and a stage is a known number of steps."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar, TypeVar

import torch
from torch import Tensor

from spkid_torch import kernels
from spkid_torch.algorithms.labelled import Labelled
from spkid_torch.algorithms.pruning import pruned_scores
from spkid_torch.devices import no_autocast
from spkid_torch.errors import SettingError, require
from spkid_torch.frames import Frames
from spkid_torch.models import FrameModel, SpeakerModel

Report = dict[str, Tensor]
"""A step's curves: scalars that stay on the device until they are logged."""

MOST_ITERATIONS = 10_000

M = TypeVar("M", bound=SpeakerModel)


@dataclass
class Training:
    """All that steps read and change. The last three fields are enough to resume from."""

    speech: Labelled
    seed: int = 0
    validation: Labelled | None = None
    start: SpeakerModel | None = None
    """A background trained on other speakers, for the stages that build on one."""
    model: SpeakerModel | None = None
    choices: dict[str, Tensor] = field(default_factory=dict)
    """What stages chose on validation speech, for the fit on all speech that follows."""
    memory: dict[str, Tensor] = field(default_factory=dict)
    """What a stage's first step leaves for its later ones."""

    def current(self, kind: type[M]) -> M:
        if not isinstance(self.model, kind):
            raise SettingError(f"model.stages: a stage needs {kind.kind} from the one before it")
        return self.model

    def validate(self, prune: bool = False) -> Report:
        """The accuracy on the validation speech, if there is any and the model has its speakers.

        Pruning waits for the device, so only a CPU does it.
        """
        held, model = self.validation, self.model
        if held is None or model is None or model.speakers != held.speakers:
            return {}
        score: Callable[[Frames], Tensor] = model
        if prune and held.labels.is_cpu and isinstance(model, FrameModel):
            score = partial(pruned_scores, form=model.form(), wanted=1, fewest=8)
        guesses = torch.cat([score(block).argmax(1) for block in held.frames.blocks(1024)])
        return {"held_out_accuracy": (guesses == held.labels).double().mean()}

    def generator(self, step: int) -> torch.Generator:
        """Random numbers that depend on the seed and the step alone, so that resuming is exact."""
        # Consecutive seeds, and the low 32 bits that a CPU generator keeps, must all differ.
        seed = (self.seed * 1_000_003 + step) % 2**63
        return torch.Generator(self.speech.frames.device).manual_seed(seed)


@dataclass(frozen=True)
class Stage(ABC):
    """The settings of an algorithm, and its step."""

    name: ClassVar[str]
    discriminative: ClassVar[bool] = False
    """Whether it fits each speaker against the others, so that none can be added later."""
    pools_speakers: ClassVar[bool] = False
    """Whether it fits parameters that all speakers share."""

    @property
    def chooses(self) -> bool:
        """Whether it needs validation speech."""
        return False

    def steps(self, speech: Labelled) -> int:
        return 1

    def shared(self, index: int) -> "Stage | None":
        """The stage that would end at this step, if it ignores the seed.

        As a first stage, such a step is taken once for all of a sweep's jobs.
        """
        return None

    def frames_a_step(self, speech: Labelled) -> int:
        """What throughput is counted in."""
        return len(speech.frames.values)

    def least_frames(self) -> int:
        """What it needs of each speaker."""
        return 1

    @abstractmethod
    def step(self, training: Training, index: int) -> Report: ...

    def check(self, setting: str, holds: bool, rule: str) -> None:
        require(holds, f"model.{setting}={getattr(self, setting)}: must be {rule}")

    def check_iterations(self, setting: str, least: int) -> None:
        holds = least <= getattr(self, setting) <= MOST_ITERATIONS
        self.check(setting, holds, f"from {least} to {MOST_ITERATIONS}")


def run(stages: Iterable[Stage], training: Training) -> SpeakerModel:
    """Train without Lightning, and so without curves, bars or checkpoints."""
    with kernels.pinned(), no_autocast():
        for stage in stages:
            for index in range(stage.steps(training.speech)):
                stage.step(training, index)
    return training.current(SpeakerModel)  # type: ignore[type-abstract]
