"""Garbage collection in a command's own process, where nearly all objects are libraries'."""

import atexit
import gc
import os
from functools import cache


@cache
def collect_seldom() -> None:
    """This saves 0.4 s of a `spkid` command, and more of a `spkid-train`."""
    gc.set_threshold(100_000)
    atexit.register(_leave_uncollected)


def _leave_uncollected() -> None:
    gc.freeze()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # Triton would list what is left as leaks.
