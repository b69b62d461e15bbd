"""Where an operation runs: on which back end, and on which ranks."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import Any, Protocol, cast

import torch
import torch.distributed
from torch import Tensor

from spkid_torch.devices import device_name
from spkid_torch.errors import SettingError, in_brief, require
from spkid_torch.frames import Frames
from spkid_torch.kernels.form import Form
from spkid_torch.parts import Part

BACKENDS = {
    "torch": ("cpu", "cuda"),
    "numba": ("cpu",),
    "triton": ("cpu", "cuda") if os.environ.get("TRITON_INTERPRET") == "1" else ("cuda",),
}
"""Each is the module `NAME_backend`, with its devices."""

FASTEST = {"cpu": "numba", "cuda": "triton"}
"""Triton runs only on a card where it has passed `verdict.py`'s check, and else torch does."""

SMALL_WORK = 2 * 10**8
"""Multiply-adds that take tiled torch a few milliseconds, against a second for Numba to load."""

_chosen = ContextVar("backend", default="auto")
_divided = ContextVar("divided", default=False)
_trusted: dict[torch.device, bool] = {}

log = logging.getLogger(__name__)

if hasattr(os, "register_at_fork"):  # OpenMP's threads do not survive a fork, and a child hangs.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


class Backend(Protocol):
    """In place of `score`, a back end may have `search(values, offsets, form, speakers, rough)`,
    which does all that `operations.score` offers. It is then never asked for order 0.
    """

    def score(self, values: Tensor, offsets: Tensor, form: Form, rough: bool) -> Tensor:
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

    def nearest(self, terms: Tensor, form: Form, speakers: Tensor) -> Tensor:
        """As `operations.nearest`."""

    def campplus(self, weights: Part, frames: Frames, dtype: torch.dtype) -> Tensor:
        """As `operations.campplus`. On a GPU, only torch gets another `dtype` than bfloat16."""


@contextmanager
def _setting[T](variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def use(name: str) -> AbstractContextManager[None]:
    """Run the kernels inside this context on one of `BACKENDS`, or on the device's `fastest`.

    Outside, a CPU runs operations of `SMALL_WORK` on torch, and all others run on the fastest.
    """
    check_name(name)
    return _setting(_chosen, name)


def check_name(name: str) -> None:
    names = [*BACKENDS, "fastest"]
    require(name in names, f"backend={name}: choose one of {', '.join(names)}")


def pinned() -> AbstractContextManager[None]:
    """Stay on one back end: the one in `use`, or else the fastest."""
    return use("fastest" if _chosen.get() == "auto" else _chosen.get())


def backend(device: torch.device, work: int) -> Backend:
    """The back end for an operation of `work` multiply-adds."""
    name = _chosen.get()
    if name == "auto":
        name = "torch" if device.type == "cpu" and work <= SMALL_WORK else "fastest"
    chosen = resolved(name, device)
    if name == "fastest" and chosen == "triton":
        return cast(Backend, _GuardedTriton(device))
    return _module(chosen)


def resolved(name: str, device: torch.device) -> str:
    """The one of `BACKENDS` that a name for `use` means on this device."""
    if name != "fastest":
        require(device.type in BACKENDS[name], f"backend={name} does not run on {device.type}")
        return name
    name = FASTEST.get(device.type, "torch")
    if name != "triton":
        return name
    device = _indexed(device)
    if device not in _trusted:
        from spkid_torch.kernels.verdict import verdict  # It calls the operations.

        objection = verdict(name, device).objection
        _trusted[device] = objection is None
        if objection:
            _say_why_torch(device, f"{objection}; spkid doctor checks again")
    return name if _trusted[device] else "torch"


def _indexed(device: torch.device) -> torch.device:
    current = device.type == "cuda" and device.index is None
    return torch.device("cuda", torch.cuda.current_device()) if current else device


def _module(name: str) -> Backend:
    try:
        return cast(Backend, import_module(f"spkid_torch.kernels.{name}_backend"))
    except ModuleNotFoundError as error:
        raise SettingError(f"{in_brief(error)}; install it, or choose backend=torch") from error


def _say_why_torch(device: torch.device, objection: str) -> None:
    log.warning("Using torch on %s: %s", device_name(device), objection)


class _GuardedTriton:
    """Triton compiles anew for each shape, so it can still fail after its check."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def __getattr__(self, name: str) -> Callable[..., Any]:
        fused = getattr(_module("triton"), name)

        def operation(*arguments: Any) -> Any:
            if _trusted[self.device]:
                try:
                    return fused(*arguments)
                except torch.OutOfMemoryError:
                    raise
                except Exception as error:
                    _trusted[self.device] = False
                    _say_why_torch(self.device, f"triton failed on this shape: {in_brief(error)}")
            return getattr(_module("torch"), name)(*arguments)

        return operation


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
