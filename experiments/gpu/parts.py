"""Runs one part of the proof, and prints and saves each row as soon as it is known."""

import json
import os
import sys
from pathlib import Path

import torch

from experiments.gpu import checks, embedding, recipes, speed
from experiments.gpu.meter import Setup
from experiments.gpu.rows import line

PARTS = {
    "check": checks.check,
    "tests": checks.tests,
    "scoring": speed.scoring,
    "training": speed.training,
    "mfcc": speed.mfcc,
    "campplus": embedding.campplus,
    "naming": embedding.naming,
    "recipes": recipes.recipes,
}

if __name__ == "__main__":
    part, device, manifest, size, found = sys.argv[1:]
    os.environ["KINETO_LOG_LEVEL"] = "6"  # The profiler would announce each start and stop.
    setup = Setup(torch.device(device), Path(manifest), size == "tiny")
    with torch.no_grad(), Path(found).open("a", buffering=1) as file:
        for row in PARTS[part](setup):
            if row.launches == 0:
                row = row._replace(note=f"the profiler saw no launch; {row.note}", passed=False)
            print(line(row), flush=True)
            file.write(json.dumps(row._asdict()) + "\n")
