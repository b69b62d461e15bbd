"""Every command and public method, small and large: `python -m experiments.interfaces CORPORA`."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from experiments.open_set import tested, trained
from experiments.timing import print_table, timed
from spkid_torch import Identifier, kernels
from spkid_torch.corpora import manifest

BIN = Path(sys.executable).parent


def command(*words: object) -> None:
    done = subprocess.run(
        [BIN / str(words[0]), *map(str, words[1:])], capture_output=True, text=True
    )
    if done.returncode and words[1] != "verify":
        sys.exit(done.stderr)


def cases(
    corpora: Path, work: Path, speakers: int, minutes: int
) -> Iterator[tuple[str, Callable[[], Any]]]:
    """So many of libri-3-7's speakers with all their clips, and a recording of that length."""
    work.mkdir()
    clips = manifest.read(corpora / "libri-3-7.csv")[: 10 * speakers]
    listed, model, long = work / "list.csv", work / "team.safetensors", work / "long.flac"
    listed.write_text(
        "path,speaker,split\n" + "".join(f"{c.path},{c.speaker},{c.split}\n" for c in clips)
    )
    tests, strangers = [clip.path for clip in tested(listed)], corpora / "strangers"
    joined = np.concatenate([soundfile.read(path, dtype="int16")[0] for path in tests])
    soundfile.write(long, np.resize(joined, minutes * 60 * 16000), 16000)
    name, other = clips[0].speaker, next(strangers.rglob("*.flac"))
    Identifier.create().save(model)
    command("spkid", "enroll", model, listed)
    identifier = Identifier.load(model)

    def copy() -> Identifier:
        return Identifier(identifier.stored)

    def on_a_copy(verb: str, *words: object) -> None:
        (work / "copy.safetensors").write_bytes(model.read_bytes())
        command("spkid", verb, work / "copy.safetensors", *words)

    def train() -> None:
        folder = tempfile.mkdtemp(dir=work)
        command(
            "spkid-train",
            "data=manifest",
            f"data.path={listed}",
            f"cache={folder}",
            f"hydra.run.dir={folder}",
        )

    yield from {
        "`Identifier.load`": lambda: Identifier.load(model),
        "`.save`": lambda: identifier.save(work / "saved.safetensors"),
        "`.enroll`, everyone": lambda: Identifier.create().enroll(listed),
        "`.enroll`, one more clip": lambda: copy().enroll("new", other),
        "`.remove`": lambda: copy().remove(name),
        "`.identify`, one clip, warm": lambda: identifier.identify(tests[0]),
        "`.identify`, all test clips": lambda: identifier.identify(tests),
        "`.score`, the long recording": lambda: identifier.score(long),
        "`.verify`": lambda: identifier.verify(name, tests[0]),
        "`.timeline`": lambda: identifier.timeline(long),
        "`.embed`, all test clips": lambda: identifier.embed(tests),
        "`.stream`, a minute": lambda: identifier.stream().feed(np.resize(joined, 60 * 16000)),
        "`.rename`": lambda: copy().rename(name, "new"),
        "`.merge`": lambda: copy().merge(name, clips[-1].speaker),
        "`.remove_clip`": lambda: copy().remove_clip(identifier.stored.speakers[0].clips[0]),
        "`.export`": lambda: identifier.export(work / "graph.onnx"),
        "`.calibrate`, 200 clips": lambda: copy().calibrate(strangers),
        "`.evaluate`": lambda: identifier.evaluate(listed),
        "`spkid enroll`, everyone": lambda: command(
            "spkid", "enroll", Path(tempfile.mkdtemp(dir=work), "m"), listed
        ),
        "`spkid identify`, one clip": partial(command, "spkid", "identify", model, tests[0]),
        "`spkid identify`, all test clips": partial(command, "spkid", "identify", model, *tests),
        "`spkid identify --timeline`": partial(
            command, "spkid", "identify", model, long, "--timeline"
        ),
        "`spkid verify`": partial(command, "spkid", "verify", model, name, tests[0]),
        "`spkid evaluate`": partial(command, "spkid", "evaluate", model, listed),
        "`spkid calibrate`": partial(on_a_copy, "calibrate", "--strangers", strangers),
        "`spkid info`": partial(command, "spkid", "info", model),
        "`spkid remove`": partial(on_a_copy, "remove", name),
        "`spkid-train`, nothing cached": train,
        "`spkid report`, one run": partial(command, "spkid", "report", work),
    }.items()


def main(corpora: Path) -> None:
    path = corpora / "libri-8-2.csv"
    with tempfile.TemporaryDirectory() as folder, kernels.pinned():
        work, clip = Path(folder), tested(path)[0].path
        rows = [["`import torch`", partial(command, "python", "-c", "import torch")]]
        rows.append(["`spkid --help`", partial(command, "spkid", "--help")])
        for recipe in "pndm_gvq", "gmm", "supervector":
            (identifier := trained(path, recipe)).save(work / recipe)
            rows.append(
                [
                    f"`spkid identify`, {recipe}",
                    partial(command, "spkid", "identify", work / recipe, clip),
                ]
            )
            rows.append([f"`.identify`, warm, {recipe}", partial(identifier.identify, clip)])
        print_table(
            ["one clip, 168 speakers", "seconds"],
            ([title, timed(run, 8 * ("warm" not in title))[0]] for title, run in rows),
        )

        pairs = zip(
            cases(corpora, work / "small", 5, 1),
            cases(corpora, work / "large", 174, 30),
            strict=True,
        )
        header = [
            "seconds",
            "5 speakers, 35 clips, 1 minute",
            "174 speakers, 1,218 clips, 30 minutes",
        ]
        print_table(
            header,
            ([title, timed(small)[0], timed(large)[0]] for (title, small), (_, large) in pairs),
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
