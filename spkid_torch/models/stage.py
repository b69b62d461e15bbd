"""A stage is one training algorithm: its settings, and a known number of steps."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import torch
from torch import Tensor

from spkid_torch.audio.conditions import Conditions
from spkid_torch.calibration import Calibrator
from spkid_torch.errors import SettingError, require
from spkid_torch.frames import Frames
from spkid_torch.models.base import SpeakerModel
from spkid_torch.models.labelled import Labelled
from spkid_torch.parts import Registered

type Report = dict[str, Tensor]
"""A step's curves: scalars that stay on the device until they are logged."""

MOST_ITERATIONS = 10_000


@dataclass
class Training:
    """All that steps read and change. The last three fields are enough to resume from."""

    speech: Labelled
    seed: int = 0
    validation: Labelled | None = None
    background: SpeakerModel | None = None
    """A model of other speakers to start from. Steps must not change it."""
    names: Sequence[str] = ()
    """The speakers', where the model is to be kept."""
    augmented: Callable[[int, Conditions], Iterable[Frames]] | None = None
    """For so many speakers: some of each one's speech, and then copies of it in other rooms."""
    model: SpeakerModel | None = None
    choices: dict[str, Tensor] = field(default_factory=dict)
    """The settings that stages chose on validation speech, for the pass over all speech."""
    memory: dict[str, Tensor] = field(default_factory=dict)
    """What a stage's first step leaves for its later ones."""

    def current[M](self, kind: type[M]) -> M:
        if not isinstance(self.model, kind):
            raise SettingError(f"model.stages: a stage needs {kind.__name__} from the one before")
        return self.model

    def generator(self, step: int, device: torch.device | str | None = None) -> torch.Generator:
        """Random numbers that depend on the seed and the step alone, so that resuming is exact."""
        # Consecutive seeds, and the low 32 bits that a CPU generator keeps, must all differ.
        seed = (self.seed * 1_000_003 + step) % 2**63
        return torch.Generator(device or self.speech.frames.device).manual_seed(seed)


class Stage(Registered, ABC):
    """A subclass is a dataclass, whose fields are its settings."""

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

    @abstractmethod
    def step(self, training: Training, index: int) -> Report:
        """Set `training.model`, or update it in place, without waiting for the device."""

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

    def starts_from(self, background: SpeakerModel) -> bool:
        """Whether it can build on this `Training.background`."""
        return False

    def calibrator(self) -> Calibrator | None:
        """One that suits the scores of the model that it leaves, if it knows one."""
        return None

    def check_shape(self, size: int | None, dim: int) -> None:
        """Refuse a `model.size` or `features.dim` that it cannot work with."""

    def check(self, setting: str, holds: bool, rule: str) -> None:
        require(holds, f"model.{setting}={getattr(self, setting)}: must be {rule}")

    def check_iterations(self, setting: str, least: int) -> None:
        holds = least <= getattr(self, setting) <= MOST_ITERATIONS
        self.check(setting, holds, f"from {least} to {MOST_ITERATIONS}")
