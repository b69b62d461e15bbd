"""The settings of a feature recipe. A model file carries them."""

from dataclasses import dataclass, replace
from typing import Any, Self

from spkid_torch.errors import require


@dataclass(frozen=True)
class FeatureSettings:
    """The defaults are Fan and Rosca's recipe, and `htk()` gives Hong and Kwong's."""

    dim: int = 40
    """D: the length of the whole vector, derivatives included."""
    sample_rate: int = 16000
    frame_seconds: float = 0.032
    hop_seconds: float = 0.016
    preemphasis: float = 0.97
    power: bool = True
    """Whether the filters sum squared magnitudes or magnitudes."""
    min_filters: int = 4
    """There are always more filters than cepstra above c0."""
    low_hz: float = 0.0
    high_hz: float | None = None
    lifter: float = 0.0
    mean_removal: float = 1.0
    """The fraction of each clip's cepstral mean that is subtracted."""
    energy: bool = False
    """Whether c0, less its mean over the clip, stands first in place of the last cepstrum."""
    derivatives: int = 1
    """1 appends deltas, and 2 accelerations as well."""
    longest_pause: float | None = None
    """Seconds to which longer pauses are cut when audio is read. The papers keep them all."""
    speech_margin: float | None = None
    """Seconds that are kept around what VAD takes for speech. None keeps the whole clip."""
    dct: bool = True
    """False gives the log filter banks themselves."""
    linear: bool = False
    """Filters evenly spaced in hertz, for LFCCs."""
    kaldi: bool = False
    """Kaldi's window, floor and band edges in place of HTK's. It removes each frame's DC."""

    @classmethod
    def htk(cls, **changes: Any) -> Self:
        recipe = cls(dim=36, frame_seconds=0.025, hop_seconds=0.01, min_filters=26, derivatives=2)
        return replace(recipe, **{"power": False, "lifter": 22.0, "mean_removal": 0.0, **changes})

    @classmethod
    def fbank(cls, **changes: Any) -> Self:
        """What CAM++ and its kin take."""
        recipe = cls(80, frame_seconds=0.025, hop_seconds=0.01, low_hz=20.0, mean_removal=0.0)
        kaldi: dict[str, Any] = {
            "derivatives": 0,
            "speech_margin": 0.2,
            "dct": False,
            "kaldi": True,
        }
        return replace(recipe, **kaldi | changes)

    def __post_init__(self) -> None:
        def check(name: str, holds: bool, rule: str) -> None:
            require(holds, f"features.{name}={getattr(self, name)}: must be {rule}")

        parts, nyquist = self.derivatives + 1, self.sample_rate / 2
        check("derivatives", self.derivatives in (0, 1, 2), "0, 1 or 2")
        check(
            "dim",
            0 < self.dim <= 512 and self.dim % parts == 0,
            f"a multiple of {parts} up to 512, to hold cepstra and their derivatives",
        )
        check("sample_rate", 4000 <= self.sample_rate <= 96000, "from 4000 to 96000")
        check("frame_seconds", 0.005 <= self.frame_seconds <= 0.25, "from 0.005 to 0.25")
        check("hop_seconds", 0.001 <= self.hop_seconds <= 0.25, "from 0.001 to 0.25")
        check("preemphasis", 0 <= self.preemphasis <= 1, "from 0 to 1")
        check("mean_removal", 0 <= self.mean_removal <= 1, "from 0 to 1")
        check("min_filters", 0 <= self.min_filters <= 1024, "from 0 to 1024")
        check("lifter", self.lifter >= 0, "0 or more")
        check("longest_pause", self.longest_pause is None or self.longest_pause > 0, "above 0")
        check("speech_margin", self.speech_margin is None or self.speech_margin >= 0, "0 or more")
        check("energy", self.dct or not self.energy, "false without features.dct")
        check("high_hz", 0 < self.top_hz <= nyquist, f"above 0 and at most {nyquist:g}")
        check("low_hz", 0 <= self.low_hz < self.top_hz, f"from 0 to under {self.top_hz:g}")

    @property
    def cepstra(self) -> int:
        return self.dim // (self.derivatives + 1)

    @property
    def filters(self) -> int:
        least = max(self.min_filters, self.cepstra + (not self.energy), 4)
        return least if self.dct else self.cepstra

    @property
    def top_hz(self) -> float:
        return self.sample_rate / 2 if self.high_hz is None else self.high_hz

    @property
    def frame_samples(self) -> int:
        return round(self.frame_seconds * self.sample_rate)

    @property
    def hop_samples(self) -> int:
        return round(self.hop_seconds * self.sample_rate)

    @property
    def fft_samples(self) -> int:
        return 1 << (self.frame_samples - 1).bit_length()
