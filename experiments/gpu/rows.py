"""The rows of the proof's table."""

from typing import NamedTuple

HEADER = (
    "| work | run by | wall s | GPU s | launches | speed-up | check |\n"
    "| --- | --- | --- | --- | --- | --- | --- |"
)


class Row(NamedTuple):
    work: str
    side: str = ""
    wall: float | None = None
    busy: float | None = None
    """The seconds of all its kernels and copies on the GPU."""
    launches: int | None = None
    speed_up: float | None = None
    """Over the first row of the same work."""
    note: str = ""
    passed: bool = True


def line(row: Row) -> str:
    *cells, note, passed = row
    texts = ["" if c is None else f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells]
    return f"| {' | '.join(texts)} | {'' if passed else '**failed:** '}{note} |"
