"""Time and peak memory as speakers and audio grow: `python -m experiments.scale [RECIPE ...]`.

The voices are synthetic, 24 s each. 5,000 of them take 4.5 GB under outputs/scale.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile

from experiments.timing import print_table
from spkid_torch.corpora import synthetic

WORK = Path("outputs/scale")


def measured(name: str, *words: object) -> str:
    """The wall time, and the peak resident memory with mapped files counted in."""
    began = time.perf_counter()
    line = [Path(sys.executable).with_name(name), *map(str, words)]
    process = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {' '.join(map(str, line))}")
    return f"{time.perf_counter() - began:.0f} s, {usage.ru_maxrss * 1024 / 1e9:.1f} GB"


def rows(recipes: list[str]) -> Iterator[list[object]]:
    for speakers in 500, 5000:
        clips = synthetic.read(WORK / "synthetic", speakers, clips=9)
        tests, hour = [clip.path for clip in clips[8::9][:500]], WORK / "hour.wav"
        with soundfile.SoundFile(hour, "w", 16000, 1) as file:
            for path in np.resize(tests, 1200):
                file.write(soundfile.read(path)[0])
        for recipe in recipes:
            folder = WORK / f"{recipe}-{speakers}"
            for earlier in folder, WORK / "features":  # So that nothing is found done.
                shutil.rmtree(earlier, ignore_errors=True)
            data = f"data.speakers={speakers}", "data.clips=8", "split.test=0", f"cache={WORK}"
            training = measured("spkid-train", f"model={recipe}", *data, f"hydra.run.dir={folder}")
            model = folder / "model.safetensors"
            naming = [
                measured("spkid", "identify", model, *audio) for audio in (tests[:1], tests, [hour])
            ]
            yield [recipe, speakers, training, *naming]


if __name__ == "__main__":
    header = ["model", "speakers", "`spkid-train`", "`identify`, a clip", "500 clips", "an hour"]
    print_table(header, rows(sys.argv[1:] or ["pndm_gvq", "gmm", "supervector"]))
