"""The pipeline from audio to decision, with its speakers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from spkid_torch.calibration import Calibrator, check_rate
from spkid_torch.errors import require
from spkid_torch.features import FrontEnd
from spkid_torch.models.base import SpeakerModel


class Band(NamedTuple):
    """The pipeline for audio of one bandwidth."""

    front_end: FrontEnd
    model: SpeakerModel
    calibrator: Calibrator


@dataclass(frozen=True)
class Speaker:
    name: str
    seconds: float
    clips: list[str]
    """The digests of the audio that was enrolled."""


@dataclass(frozen=True)
class Stored:
    """Everything in a model file."""

    front_end: FrontEnd
    model: SpeakerModel
    calibrator: Calibrator
    speakers: list[Speaker]
    recipe: Mapping[str, Any]
    """The `model` config, with what its stages chose filled in."""
    contributors: list[str] = field(default_factory=list)
    """The speakers whose speech shaped parameters other than their own."""
    background_clips: list[str] = field(default_factory=list)
    """The digests of the audio that its background was trained on, so that none is tested."""
    synthetic: bool = False
    narrowband: bool = False
    """Whether most training clips held only the telephone band, despite the sample rate."""
    from_run: bool = False
    """Whether it is just as training left it, so that training again may replace it."""
    false_accept: float = 0.05
    shortest: float = 0.25
    """The fewest seconds of sound in a usable clip."""
    telephone: Band | None = None
    """The same speakers as they sound over a telephone line."""

    @property
    def bands(self) -> list[Band]:
        wide = Band(self.front_end, self.model, self.calibrator)
        return [wide, self.telephone] if self.telephone else [wide]

    def with_bands(self, bands: Sequence[Band]) -> Self:
        return replace(self, **bands[0]._asdict(), telephone=bands[1] if bands[1:] else None)

    @cached_property
    def names(self) -> list[str]:
        return [speaker.name for speaker in self.speakers]

    @property
    def others(self) -> list[str]:
        """Who is not enrolled, but is named as a contributor or in the cohort."""
        return sorted({*self.contributors, *self.model.cohort} - {"", *self.names})

    @property
    def calibrated(self) -> bool:
        return any(band.calibrator.built_in() is not band.calibrator for band in self.bands)

    def threshold(self, false_accept: float | None = None, claimed: bool = False) -> float | None:
        """The typical one for the best of all speakers, or a `claimed` one, if there is any."""
        rate = self.false_accept if false_accept is None else false_accept
        check_rate(rate)
        require(bool(self.speakers), "nobody is enrolled; enrol a speaker first")
        among = 1 if claimed else len(self.speakers)
        band = self.bands[0 if self.model.roster().frames.any() else -1]
        threshold = band.calibrator.typical(band.model.roster(), rate, among)
        require(
            threshold is not None or not (claimed or false_accept),
            "this model has no threshold, and only picks among a closed set;"
            " give it one with spkid calibrate",
        )
        return threshold
