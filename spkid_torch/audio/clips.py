"""The unit that corpora list and splits divide."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Location = str | os.PathLike[str]
Split = Literal["train", "test"]


def as_path(path: str | os.PathLike[str]) -> Path:
    """Expand `~`, which Hydra leaves. Hydra also hands over a folder named 2024 as a number."""
    text = os.fspath(path) if isinstance(path, os.PathLike) else str(path)
    return Path(os.path.expanduser(text))  # noqa: PTH111  Path's own fails on a file named ~draft.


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
