"""Compares a back end with torch and times both: `python -m spkid_torch.kernels.trial NAME DEVICE`.

`verdict.py` runs this in a process of its own, since a bad kernel can crash or hang its process,
or leave the device unusable. Each finding is printed as a line of JSON as soon as it is known.
"""

import json
import sys
import time
from collections.abc import Callable
from functools import partial

import torch

from spkid_torch import kernels
from spkid_torch.errors import in_brief
from spkid_torch.kernels import agreement
from spkid_torch.kernels.agreement import Case, Problem

CASES = Case(70, 5, 33, "gmm"), Case(67, 17, 50, "pndm")
"""No number fills a tile. Between them they take both reductions and both of Triton's tilings."""

_SPEAKERS = 630
_CLIPS = {"cpu": 20, "cuda": 400}
_FRAMES = 190
_RUNS = 5


def workload(device: torch.device) -> list[Problem]:
    """The same sizes, so that nothing is compiled again, with enough speech to fill the device."""
    lengths = (_FRAMES,) * _CLIPS[device.type]
    return [case._replace(speakers=_SPEAKERS, lengths=lengths).on(device) for case in CASES]


def timings(backend: str, problems: list[Problem]) -> dict[str, float]:
    """Each operation's seconds."""
    seconds = {"score": 0.0, "accumulate": 0.0}
    with kernels.use(backend):
        for frames, form, speakers, _ in problems:
            rivals = (speakers[:, :1] + torch.arange(11, device=frames.device)) % len(form.bias)
            score = partial(kernels.score, frames, form)
            accumulate = partial(kernels.accumulate, frames, form, rivals)
            seconds["score"] += _best_seconds(score, frames.device)
            seconds["accumulate"] += _best_seconds(accumulate, frames.device)
    return seconds


def _best_seconds(work: Callable[[], object], device: torch.device) -> float:
    """The least of several runs, which leaves out compiling and other jobs on the device."""
    times = []
    for _ in range(_RUNS):
        began = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - began)
    return min(times)


def main(backend: str, device: torch.device) -> None:
    def say(**findings: object) -> None:
        print(f"\n{json.dumps(findings)}", flush=True)

    try:
        large, small = workload(device), [case.on(device) for case in CASES]
        expected = [result for problem in small for result in problem.results("torch")]
        say(torch_seconds=timings("torch", large))
        results = [result for problem in small for result in problem.results(backend)]
        say(error=(error := agreement.error(results, expected)))
        if device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
            gap = agreement.campplus_error(backend, device)
            if gap >= agreement.BFLOAT16_TOLERANCE:
                say(failure=f"its CAM++ disagrees with torch, by {gap:.1e}")
                return
        if error < agreement.TOLERANCE:
            say(seconds=timings(backend, large))
    except Exception as failure:
        say(failure=in_brief(failure), passing="out of memory" in str(failure))


if __name__ == "__main__":
    main(sys.argv[1], torch.device(sys.argv[2]))
