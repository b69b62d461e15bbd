"""Choosing where to compute, and in what precision."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import torch

from spkid_torch.errors import require

log = logging.getLogger(__name__)


def chosen_device(name: torch.device | str | None) -> torch.device:
    """The named device or, by default, CUDA where there is a card that torch can run."""
    text = str(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())] if text != "cpu" else []
    known = ["cpu", *["cuda"] * bool(gpus), *gpus]
    require(text in known, f"there is no device {text} here; choose {' or '.join(known)}")
    if objection := why_unusable(torch.device(text)):
        require(not name, objection)
        log.warning("Using the CPU: %s", objection)
        return torch.device("cpu")
    return torch.device(text)


def why_unusable(device: torch.device) -> str | None:
    """torch calls a card available even where it was built without code for it."""
    if device.type != "cuda" or torch.version.hip:
        return None
    major, minor = torch.cuda.get_device_capability(device)
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    for kind, first, second in built:  # Machine code serves its generation, and PTX all later ones.
        if (int(first), int(second)) <= (major, minor) and (kind != "sm" or int(first) == major):
            return None
    return (
        f"this torch has no code for the {device_name(device)} (compute capability"
        f" {major}.{minor}); install a build that has, from pytorch.org"
    )


@cache
def quickest_type(device: torch.device) -> torch.dtype:
    """bfloat16 on a processor that has instructions for it, unless `SPKID_FLOAT32=1`."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    allowed = os.environ.get("SPKID_FLOAT32", "0") in ("", "0")
    return torch.bfloat16 if native and allowed else torch.float32


def device_name(device: torch.device) -> str:
    """The card's name, or `cpu`."""
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


@contextmanager
def no_autocast() -> Iterator[None]:
    """Stay in float32 inside a caller's `torch.autocast`: 16 bits lose the expanded square."""
    with ExitStack() as stack:
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.enter_context(torch.autocast(kind, enabled=False))
        yield
