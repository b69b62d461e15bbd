"""Timing, and printing Markdown tables."""

import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from spkid_torch import kernels
from spkid_torch.kernels.agreement import Case

_LONG = 3.0


def timed(work: Callable[[], Any], least: float = 0.3) -> tuple[float, Any]:
    """The median seconds of three or more runs after a warm-up, and the result.

    Work that takes over three seconds runs once.
    """
    times: list[float] = []
    while len(times) < 4 or sum(times[1:]) < least:
        began = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - began)
        if times[0] > _LONG:
            return times[0], result
    return statistics.median(times[1:]), result


def warm_up() -> None:
    """Compile Numba's kernels, which `timed` would take for long work."""
    frames, form, speakers, _ = problem = Case(2, 2, 2, "vq").on(torch.device("cpu"))
    problem.results("numba")
    with kernels.use("numba"):
        kernels.nearest(frames.values[None], form, speakers[0, :1])


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print()
    for row in (header, ["---"] * len(header)):
        print("|", " | ".join(row), "|")
    for cells in rows:
        print(
            "|",
            " | ".join(f"{c:.3g}" if isinstance(c, float) else str(c) for c in cells),
            "|",
            flush=True,
        )
