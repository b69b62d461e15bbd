"""Running our work and the peers' side by side."""

import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from threadpoolctl import threadpool_limits

from experiments.timing import timed

CORES = torch.get_num_threads()
_QUICK = 4.0
"""Seconds under which the runners-up are timed on the whole input too."""


class Result(NamedTuple):
    work: str
    shape: str
    ours: float
    peer: str
    theirs: float
    note: str = ""

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


def fastest(
    peers: Mapping[str, Callable[[Any], Any]], pilot: Any, whole: Any
) -> tuple[str, float, Any]:
    """Try each peer at each thread count on a `pilot` input, and time the best on the `whole`."""

    def run(name: str, threads: int, given: Any) -> tuple[float, Any]:
        torch.set_num_threads(threads)
        time.sleep(0.05)  # Lets another library's idle threads stop spinning.
        with threadpool_limits(threads):
            outcome = timed(lambda: peers[name](given), least=0.5 if given is whole else 0.03)
        torch.set_num_threads(CORES)
        time.sleep(0.05)
        return outcome

    entries = [(name, threads) for name in peers for threads in sorted({1, CORES})]
    ranked = sorted(entries, key=lambda entry: run(*entry, pilot)[0])
    timings = [(ranked[0], *run(*ranked[0], whole))]
    if timings[0][1] < _QUICK:  # A pilot can mislead about chunk sizes.
        others = [entry for entry in ranked[1:3] if entry[0] != ranked[0][0]]
        timings += [(entry, *run(*entry, whole)) for entry in others]
    (name, threads), seconds, result = min(timings, key=lambda timing: timing[1])
    return f"{name}, {threads} thread{'s' * (threads > 1)}", seconds, result


def agree(work: str, ours: Any, theirs: Any, tolerance: float) -> None:
    ours, theirs = (torch.as_tensor(each).double() for each in (ours, theirs))
    gap = float(((ours - theirs).abs() / theirs.abs()).max())
    if not gap <= tolerance:
        raise SystemExit(f"{work}: the answers differ by {gap:.2g}, so the timing means nothing")
