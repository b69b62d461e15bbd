"""Names for cached results, which follow their inputs and the code that computes them."""

import hashlib
import json
import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

import torch

from spkid_torch.corpora import memo

_NOT_PLUGINS = {"spkid_torch", "torch", "lightning", *sys.stdlib_module_names} - {"__main__"}


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


@cache
def own_code(*places: str) -> str:
    """Stands for these files and folders of the package, or by default for all of it."""
    return key_of(
        torch.__version__, _sources([Path(__file__).parents[1] / p for p in places or "."])
    )


def plugin_code(*plugins: Any) -> list[object]:
    """Stands for the modules, or whole packages, that define these classes or functions."""
    owners = [each for plugin in plugins for each in getattr(plugin, "__mro__", [plugin])]
    tops = {each.__module__.partition(".")[0] for each in owners} - _NOT_PLUGINS
    found: list[object] = []
    for module in map(sys.modules.get, sorted(tops)):
        places = getattr(module, "__path__", None) or [getattr(module, "__file__", None)]
        # A notebook's code is in no file, so nothing that it made is used again.
        found.append(_sources(list(map(Path, places))) if all(places) else os.urandom(8).hex())
    return found


def _sources(places: list[Path]) -> list[str | None]:
    return memo.contents(
        f for p in places for f in ([p] if p.is_file() else sorted(p.rglob("*.py")))
    )
