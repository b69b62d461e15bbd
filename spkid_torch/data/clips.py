"""The unit that corpora list and splits divide."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Split = Literal["train", "test"]


@dataclass(frozen=True)
class Clip:
    """A recording, or the part of it from `start` to `end` seconds."""

    path: Path
    speaker: str = ""
    session: str | None = None
    split: Split | None = None
    start: float | None = None
    end: float | None = None

    def __str__(self) -> str:
        if self.start is None and self.end is None:
            return str(self.path)
        end = "the end" if self.end is None else f"{self.end:.10g} s"
        return f"{self.path} ({self.start or 0:.10g} s to {end})"
