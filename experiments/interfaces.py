"""Every command and public method, small and large: `python -m experiments.interfaces CORPORA`."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import islice, product
from pathlib import Path

import numpy as np
import soundfile

from experiments.timing import print_table, timed
from spkid_torch import Identifier, fit
from spkid_torch.corpora import manifest

type Job = Callable[[], object]

RATE = 16000


def command(name: str, *words: object, given: bytes = b"") -> None:
    line = [Path(sys.executable).with_name(name), *map(str, words)]
    done = subprocess.run(line, input=given, capture_output=True)
    if done.returncode and words[0] != "verify":
        sys.exit(done.stderr.decode())


def jobs(
    corpora: Path, work: Path, speakers: int, minutes: int
) -> dict[str, tuple[Job | None, Job | None]]:
    """Each job in Python and as a command, on so many of libri-3-7's speakers."""
    work.mkdir()
    clips = manifest.read(corpora / "libri-3-7.csv")[: 10 * speakers]
    listed, model, long, trials = (work / n for n in ("list.csv", "team", "long.flac", "trials"))
    rows = "".join(f"{c.path},{c.speaker},{c.split}\n" for c in clips)
    listed.write_text(f"path,speaker,split\n{rows}")
    tests, strangers = [c.path for c in clips if c.split == "test"], corpora / "strangers"
    pairs = islice(product(clips[::10], clips), 40_000)
    trials.write_text("".join(f"{a.speaker == b.speaker:d} {a.path} {b.path}\n" for a, b in pairs))
    joined = np.concatenate([soundfile.read(path, dtype="int16")[0] for path in tests])
    soundfile.write(long, np.resize(joined, minutes * 60 * RATE), RATE)
    live = np.resize(joined, max(minutes // 10, 1) * 60 * RATE).tobytes()
    name, last, other = clips[0].speaker, clips[-1].speaker, next(strangers.rglob("*.flac"))
    (team := Identifier.create()).enroll(listed)
    team.save(model)
    spkid, clip_id = partial(command, "spkid"), team.info()["speakers"][0]["ids"][0]

    def copy() -> Identifier:
        return Identifier(team.stored)

    def edit(verb: str, *words: object) -> Job:
        return lambda: spkid(verb, shutil.copy(model, work / "copy"), *words)

    def fresh() -> Path:
        return Path(tempfile.mkdtemp(dir=work))

    def train() -> None:
        places = f"data.path={listed}", f"cache={fresh()}", f"hydra.run.dir={fresh()}"
        command("spkid-train", "data=manifest", "validate=false", *places)

    def read(verb: str, *words: object, **options: bytes) -> Job:
        return partial(spkid, verb, model, *words, **options)

    return {
        "`load`; `info`": (partial(Identifier.load, model), read("info")),
        "`save`": (partial(team.save, work / "saved"), None),
        "`enroll`, everyone": (
            lambda: Identifier.create().enroll(listed),
            lambda: spkid("enroll", fresh() / "model", listed),
        ),
        "`enroll`, a clip": (
            lambda: copy().enroll("new", other),
            edit("enroll", "--name", "new", other),
        ),
        "`identify`, a clip": (partial(team.identify, tests[0]), read("identify", tests[0])),
        "`identify`, all": (partial(team.identify, tests), read("identify", *tests)),
        "`score`, the recording": (partial(team.score, long), None),
        "`verify`": (partial(team.verify, name, tests[0]), read("verify", name, tests[0])),
        "`embed`, all": (
            partial(team.embed, tests),
            partial(spkid, "embed", *tests, "--out", work / "vectors.npz"),
        ),
        "`diarize`": (partial(team.diarize, long), partial(spkid, "diarize", long)),
        "`timeline`": (partial(team.timeline, long), read("identify", long, "--timeline")),
        "`stream`; `listen`": (lambda: team.stream().feed(live), read("listen", given=live)),
        "`evaluate`": (partial(team.evaluate, listed), read("evaluate", listed)),
        "`trials`": (partial(team.trials, trials), read("trials", trials, "--out", work / "out")),
        "`calibrate`, 200 clips": (
            lambda: copy().calibrate(strangers),
            edit("calibrate", "--strangers", strangers),
        ),
        "`remove`": (lambda: copy().remove(name), edit("remove", name)),
        "`remove_clip`": (lambda: copy().remove_clip(clip_id), edit("remove", "--clip", clip_id)),
        "`rename`": (lambda: copy().rename(name, "new"), edit("rename", name, "new")),
        "`merge`": (lambda: copy().merge(name, last), edit("merge", name, last)),
        "`export`": (partial(team.export, work / "a.onnx"), read("export", work / "b.onnx")),
        "`fit`; `spkid-train`": (partial(fit, listed), train),
        "`report`": (None, partial(spkid, "report", work)),
    }


def main(corpora: Path, only: list[str]) -> None:
    floors = {"`import torch`": ("python", "-c", "import torch"), "`--help`": ("spkid", "--help")}
    rows = ([name, timed(partial(command, *words))[0]] for name, words in floors.items())
    print_table(["a process", "seconds"], rows)
    with tempfile.TemporaryDirectory() as folder:
        small, large = (
            jobs(corpora, Path(folder, "s"), 5, 1),
            jobs(corpora, Path(folder, "l"), 174, 30),
        )
        names = [name for name in small if not only or any(word in name for word in only)]
        pairs = {
            name: [each[name][side] for side in (0, 1) for each in (small, large)] for name in names
        }
        rows = (
            [name, *(timed(job)[0] if job else "" for job in own)] for name, own in pairs.items()
        )
        print_table(["seconds", "Python, small", "large", "command, small", "large"], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2:])
