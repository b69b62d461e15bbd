"""Wall time, GPU time and launches."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

from experiments.gpu.rows import Row
from experiments.timing import timed


class Setup(NamedTuple):
    device: torch.device
    manifest: Path
    tiny: bool

    @property
    def fused(self) -> str:
        interpreted = os.environ.get("TRITON_INTERPRET") == "1"
        return "triton" if self.device.type == "cuda" or interpreted else "numba"

    def sized(self, cuda: Any, cpu: Any, tiny: Any) -> Any:
        return tiny if self.tiny else cuda if self.device.type == "cuda" else cpu


def wait() -> None:
    if torch.cuda.is_available():
        torch.cuda.synchronize()


@contextmanager
def counting(kind: str) -> Iterator[dict[str, Any]]:
    """Fills in `busy` and `launches` on leaving. On a CPU they are of torch's operators."""
    counts: dict[str, Any] = {}
    with profile(activities=[getattr(ProfilerActivity, kind.upper())]) as profiler:
        yield counts
        wait()
    # The raw events: making Python objects of a training's would take longer than the training.
    events = profiler.profiler.kineto_results.events()
    where = getattr(DeviceType, kind.upper())
    spans = [event.duration_ns() for event in events if event.device_type() == where]
    counts.update(busy=sum(spans) / 1e9, launches=len(spans))


def once(work: str, side: str, device: torch.device, job: Callable[[], Any]) -> tuple[Row, Any]:
    """For work whose speed is not the point: the wall time includes compiling and counting."""
    began = time.perf_counter()
    with counting(device.type) as counts:
        result = job()
    return Row(work, side, time.perf_counter() - began, **counts), result


def measured(work: str, side: str, device: torch.device, job: Callable[[], Any]) -> tuple[Row, Any]:
    """The first run compiles and is counted. Later ones are timed, without the profiler."""
    row, result = once(work, side, device, job)
    return row._replace(wall=timed(lambda: (job(), wait()), least=0.1)[0]), result
