"""Choosing where to compute."""

import torch

from spkid_torch.errors import require


def chosen_device(name: torch.device | str | None) -> torch.device:
    """The named device or, by default, CUDA where it is present."""
    text = str(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())] if text != "cpu" else []
    known = ["cpu", *["cuda"] * bool(gpus), *gpus]
    require(text in known, f"there is no device {text} here; choose {' or '.join(known)}")
    return torch.device(text)


def device_name(device: torch.device) -> str:
    """The card's name, or `cpu`."""
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
