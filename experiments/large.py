"""A very large roster, and very long audio: `python -m experiments.large DATA`."""

import resource
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import soundfile
import torch

from experiments.meetings import conversations
from experiments.timing import print_table, timed
from spkid_torch import Identifier, storage


def with_speakers(count: int, clip: Path) -> storage.Stored:
    """Random vectors, a clip each."""
    (identifier := Identifier.create(model="campplus")).enroll("first", clip)
    rows = torch.randn(count, 193).index_fill_(1, torch.tensor([0]), 300)
    keys = torch.arange(count).expand(2, -1).T
    bands = [
        band._replace(
            model=band.model.replace(statistics=rows + 0, pairs=None, clips=rows + 0, keys=keys)
        )
        for band in identifier.stored.bands
    ]
    speakers = [storage.Speaker(f"speaker {n}", 3.0, [f"{n:032}"]) for n in range(count)]
    return replace(identifier.stored.with_bands(bands), speakers=speakers)


def main(data: Path, folder: Path, lengths: list[float]) -> None:
    # First, since a child's peak memory counts its parent's.
    talk, rows = list(conversations(data))[-2].samples, []
    for hours in sorted(lengths):
        with soundfile.SoundFile(folder / "long.wav", "w", 16000, 1) as file:
            for part in range(round(hours * 3600 * 16000 / len(talk))):
                file.write(np.roll(talk, 37 * part))
        began, command = time.perf_counter(), Path(sys.executable).with_name("spkid")
        lines = subprocess.check_output([command, "diarize", folder / "long.wav"], text=True)
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
        voices = len({line.split()[-1] for line in lines.splitlines()})
        rows.append([hours, time.perf_counter() - began, peak, voices])
    print_table(["hours of 7 voices", "seconds", "GB", "voices found"], rows)

    clip, rows = next((data / "corpora/strangers").rglob("*.flac")), []
    for count in 10, 100_000:
        storage.save(with_speakers(count, clip), folder / "model")
        rows.append([count, timed(lambda: Identifier.load(folder / "model").identify(clip))[0]])
    print_table(["speakers", "seconds to load and answer a clip"], rows)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch), list(map(float, sys.argv[2:])) or [0.5, 3])
