"""Whether a device should run a fused back end: tried once, and kept by card and versions."""

import hashlib
import json
import logging
import os
import subprocess
import sys
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import torch

from spkid_torch.devices import device_name
from spkid_torch.errors import SpkidError
from spkid_torch.files import cache_folder, file_digest, locked, write_json
from spkid_torch.kernels.agreement import TOLERANCE

LIMIT_SECONDS = 180

_KILLED = -9, -15  # By a scheduler, or for memory.

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Verdict:
    """What `trial.py` found. A field stays None if the trial did not get so far."""

    backend: str
    torch_seconds: dict[str, float] | None = None
    error: float | None = None
    seconds: dict[str, float] | None = None
    failure: str | None = None
    passing: bool = False
    """Whether the failure may be the moment's, such as a card that other jobs have filled."""

    @property
    def objection(self) -> str | None:
        """Why torch should run instead, if it should."""
        if self.passing or not self.torch_seconds:
            return f"{self.backend} could not be checked: {self.failure}"
        if self.error is not None and self.error >= TOLERANCE:
            return f"{self.backend} disagrees with torch, by {self.error:.1e}"
        if not self.seconds:
            return f"{self.backend} failed: {self.failure}"
        ratio = sum(self.seconds.values()) / sum(self.torch_seconds.values())
        return f"{self.backend} is slower, at {ratio:.2f} times torch's time" if ratio > 1 else None


def verdict(backend: str, device: torch.device, anew: bool = False) -> Verdict:
    """The kept verdict or a new one. Jobs that start together wait for one trial."""
    path = _path(backend, device)
    if not anew and (kept := _read(path)):
        return kept
    with ExitStack() as stack:
        with suppress(SpkidError):  # Without a cache to write to, each process runs the trial.
            stack.enter_context(locked(path))
        if not anew:
            if kept := _read(path):
                return kept
            log.warning("Checking %s on %s, once...", backend, device_name(device))
        found = _try(backend, device)
        with suppress(SpkidError, OSError):
            if found.torch_seconds and not found.passing:
                write_json(path, asdict(found))
            else:
                path.unlink(missing_ok=True)
    return found


def library_version(name: str) -> str | None:
    with suppress(Exception):  # The trial says why a library does not load.
        return str(import_module(name).__version__)
    return None


def _path(backend: str, device: torch.device) -> Path:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    versions = torch.__version__, torch.version.cuda, library_version(backend)
    card = device_name(device), os.environ.get("TRITON_INTERPRET")
    key = json.dumps([backend, card, versions, list(map(file_digest, sources))])
    return cache_folder() / "backends" / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"


def _read(path: Path) -> Verdict | None:
    with suppress(OSError, ValueError, TypeError):
        return Verdict(**json.loads(path.read_bytes()))
    return None


def _try(backend: str, device: torch.device) -> Verdict:
    command = sys.executable, "-P", "-m", "spkid_torch.kernels.trial", backend, str(device)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    findings: dict[str, Any] = {}
    try:
        done = subprocess.run(command, capture_output=True, env=environment, timeout=LIMIT_SECONDS)
        output = done.stdout
        if done.returncode:
            findings["failure"] = f"its process ended with status {done.returncode}"
            findings["passing"] = done.returncode in _KILLED
    except subprocess.TimeoutExpired as late:
        output, findings["failure"] = late.stdout or b"", f"it took over {LIMIT_SECONDS} s"
    except OSError as error:
        output, findings["failure"] = b"", str(error)
    for line in output.splitlines():
        if line.startswith(b'{"'):  # Compilers print too.
            findings |= json.loads(line)
    return Verdict(backend, **findings)
