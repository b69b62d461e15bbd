"""Where an operation runs: on which back end, and on which ranks."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import Protocol, TypeVar, cast

import torch
import torch.distributed
from torch import Tensor

from spkid_torch.errors import require
from spkid_torch.kernels.form import Form

BACKENDS = {
    "torch": ("cpu", "cuda"),
    "numba": ("cpu",),
    "triton": ("cpu", "cuda") if os.environ.get("TRITON_INTERPRET") == "1" else ("cuda",),
}
"""Each is the module `NAME_backend`, with its devices."""

FASTEST = {"cpu": "numba", "cuda": "torch"}

_NUMBA_PAYS = 10**10
"""Multiply-adds that take tiled torch about as long as Numba takes to load."""

T = TypeVar("T")
_chosen = ContextVar("backend", default="auto")
_divided = ContextVar("divided", default=False)
_work_done = 0


class Backend(Protocol):
    def score(self, values: Tensor, offsets: Tensor, form: Form) -> Tensor:
        """Summed frame scores, `(utterances, speakers)` in float64. Utterances may be empty."""

    def accumulate(
        self,
        values: Tensor,
        starts: Tensor,
        lengths: Tensor,
        speakers: Tensor,
        longest: int,
        form: Form,
        order: int,
    ) -> tuple[Tensor, Tensor]:
        """Align runs of at most `longest` frames, each to one speaker. Runs may be empty.

        Gives, in float32, each run's summed score `(runs,)` and its moments
        `(runs, size, 1 + order dim)`: the sums of 1, `x` and `x²` under each component.
        At order 0 the moments are not wanted and have `size` 0.
        """


@contextmanager
def _setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def use(name: str) -> AbstractContextManager[None]:
    """Run the kernels inside this context on one of `BACKENDS`, or on the device's `fastest`.

    Outside, a process starts on torch and moves to the fastest once that is worth its loading
    time. Back ends round differently, so whatever must repeat to the last bit names one.
    """
    names = [*BACKENDS, "fastest"]
    require(name in names, f"backend={name}: choose one of {', '.join(names)}")
    return _setting(_chosen, name)


def pinned() -> AbstractContextManager[None]:
    """Stay on one back end: the one in `use`, or else the fastest."""
    return use("fastest" if _chosen.get() == "auto" else _chosen.get())


def backend(device: torch.device, work: int) -> Backend:
    """The back end for an operation of `work` multiply-adds."""
    global _work_done
    name = _chosen.get()
    if name == "auto":
        _work_done += work + _NUMBA_PAYS // 500  # Many small calls add up too.
        name = "fastest" if _work_done > _NUMBA_PAYS or device.type != "cpu" else "torch"
    if name == "fastest":
        name = FASTEST.get(device.type, "torch")
    require(device.type in BACKENDS[name], f"backend={name} does not run on {device.type}")
    return cast(Backend, import_module(f"spkid_torch.kernels.{name}_backend"))


def among_ranks() -> AbstractContextManager[None]:
    """Divide each operation inside this context among the ranks of `torch.distributed`.

    Every rank passes the same arguments, does its share and gets the whole result.
    """
    running = torch.distributed.is_available() and torch.distributed.is_initialized()
    return _setting(_divided, running)


def my_share(count: int) -> tuple[int, int]:
    """The range of `count` items that falls to this rank."""
    if not _divided.get():
        return 0, count
    rank, ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
    return count * rank // ranks, count * (rank + 1) // ranks


def sum_of_shares(part: Tensor) -> Tensor:
    if _divided.get():
        torch.distributed.all_reduce(part)
    return part
