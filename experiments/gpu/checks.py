"""Whether the device computes rightly: the product's own check, and the tests."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch

from experiments.gpu.meter import Setup, once
from experiments.gpu.rows import Row
from spkid_torch.devices import device_name
from spkid_torch.kernels import agreement, trial
from spkid_torch.kernels.verdict import library_version, verdict


def check(setup: Setup) -> Iterator[Row]:
    device, fused, began = setup.device, setup.fused, time.perf_counter()
    versions = f"torch {torch.__version__}, {fused} {library_version(fused)}"
    yield Row(device_name(device), note=versions)
    if not setup.tiny:
        objection = verdict(fused, device, anew=True).objection
        note, wall = objection or "it is the default", time.perf_counter() - began
        yield Row("first check, in its own process", fused, wall, note=note, passed=not objection)
    for case in trial.CASES:
        work = "both operations, {3}, {0} speakers, S={1}, D={2}".format(*case)
        row, results = once(work, fused, device, partial(case.on(device).results, fused))
        expected = case.on(torch.device("cpu")).results("torch")
        error = agreement.error([each.cpu() for each in results], expected)
        yield row._replace(note=f"{error:.0e} from the CPU", passed=error < agreement.TOLERANCE)


def tests(setup: Setup) -> Iterator[Row]:
    """Those that take the `device` fixture. The workers compile Triton's kernels side by side."""
    kind, began = setup.device.type, time.perf_counter()
    chosen = ["-k", f"{kind} and long_sums", "tests/test_kernels.py"]
    everything = ["-k", kind, "-n", "auto", "--maxprocesses", "8"]
    with tempfile.NamedTemporaryFile("r") as counts:
        command = sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "experiments.gpu.plugin"
        done = subprocess.run(
            [*command, *(chosen if setup.tiny else everything)],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PROOF_DEVICE": kind, "PROOF_COUNTS": counts.name},
            stdout=subprocess.PIPE,
            text=True,
        )
        pairs = [each.split() for each in counts]
    if done.returncode > 1:  # pytest itself failed. The plug-in prints the tests' failures.
        print(done.stdout, file=sys.stderr)
    busy, launches = sum(float(b) for b, _ in pairs), sum(int(n) for _, n in pairs)
    row = Row(f"tests on {kind}", "pytest", time.perf_counter() - began, busy, launches)
    yield row._replace(note=done.stdout.strip().rpartition("\n")[2], passed=not done.returncode)
