"""Whole `spkid-train` runs of every recipe, on the device and on the CPU."""

import io
import json
import math
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any

from experiments.gpu.meter import Setup, once
from experiments.gpu.rows import Row

_FIRST = "pndm_gvq", "gmm_mmd", "supervector"  # Between them they run most stages.


def train(manifest: Path, *overrides: str) -> dict[str, Any]:
    """The command's own `main`, with nothing cached, in this process so that it can be counted."""
    from spkid_torch.training import app  # The other parts run without Hydra.

    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        places = f"data.path={manifest}", f"cache={folder}/cache", f"hydra.run.dir={folder}"
        sys.argv[1:] = "data=manifest", *places, "trainer.enable_progress_bar=false", *overrides
        began = time.perf_counter()
        app.main()
        wall = time.perf_counter() - began
        return json.loads(Path(folder, "metrics.json").read_bytes()) | {"wall": wall}


def recipes(setup: Setup) -> Iterator[Row]:
    known = sorted(Path(str(each)).stem for each in (files("spkid_torch.conf") / "model").iterdir())
    small = ["model.size=2", "model.kmeans_iterations=1", "validate=false"] * setup.tiny
    cpu = "trainer.accelerator=cpu", f"backend={'torch' if setup.device.type == 'cpu' else 'numba'}"
    ours = (
        f"trainer.accelerator={setup.device.type}",
        f"backend={setup.fused if setup.tiny else 'fastest'}",
    )
    for number, recipe in enumerate(["vq"] if setup.tiny else dict.fromkeys([*_FIRST, *known])):
        work = f"spkid-train model={recipe}"
        job = partial(train, setup.manifest, f"model={recipe}", *small)
        if not number:
            job(*cpu, "validate=false")  # Imports and compiles.
        expected = job(*cpu)
        accuracy, clips = expected["accuracy"], expected["counts"]["test_clips"]
        yield Row(work, f"{expected['backend']} on cpu", expected["wall"], note=f"{accuracy:.1%}")

        row, _ = once(work, "", setup.device, partial(job, *ours))
        found = job(*ours)
        # GVQ draws other groups on a GPU. This is two standard errors of a difference, and a clip.
        noise = 2 * math.sqrt(2 * accuracy * (1 - accuracy) / clips) + 1.5 / clips
        stages = ", ".join(f"{name} {value:.2f} s" for name, value in found["seconds"].items())
        yield row._replace(
            side=found["backend"],
            wall=found["wall"],
            speed_up=expected["wall"] / found["wall"],
            note=f"{found['accuracy']:.1%} of {clips} clips; {stages}",
            passed=abs(found["accuracy"] - accuracy) <= noise and found["backend"] == setup.fused,
        )
