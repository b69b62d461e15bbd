"""The supervector's figures, and pruning's: `python -m experiments.open_set CORPORA`.

CORPORA holds the lists and `strangers/` that docs/results.md describes.
"""

import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile
import torch
from torch import Tensor

from experiments.rooms import ROOMS
from experiments.timing import print_table
from spkid_torch import Identifier
from spkid_torch.audio.clips import Clip
from spkid_torch.calibration import Parametric
from spkid_torch.corpora import manifest
from spkid_torch.models.base import SpeakerModel

LISTS = "libri-cross", "libri-3-7", "libri-8-2", "an4-3-7", "an4-8-2"
COUNTS = 1, 2, 5, 20, 118
ROSTERS, DRAWS = 60, 20


def trained(path: Path, recipe: str) -> Identifier:
    folder = Path("outputs/open_set") / f"{path.stem}-{recipe}"
    settings = f"data.path='{path}'", f"model={recipe}", "validate=false", f"hydra.run.dir={folder}"
    command = [Path(sys.executable).with_name("spkid-train"), "data=manifest", *settings]
    subprocess.run(command, check=True, capture_output=True)
    return Identifier.load(folder / "model.safetensors", "cpu")


def enrolled(path: Path) -> Identifier:
    identifier = Identifier.create(device="cpu")
    identifier.enroll(path)
    return identifier


def tested(path: Path) -> list[Clip]:
    return [clip for clip in manifest.read(path) if clip.split == "test"]


def percent(share: float | Tensor) -> str:
    return f"{100 * float(share):.1f}"


def accuracy(corpora: Path, name: str) -> Iterator[list[str]]:
    path = corpora / f"{name}.csv"
    for way, identifier in (
        ("spkid-train", trained(path, "supervector")),
        ("spkid enroll", enrolled(path)),
    ):
        figures = identifier.evaluate(path, corpora / "strangers").figures
        keys = "accuracy", "eer", "named_right_at_false_accept", "named_right", "strangers_accepted"
        yield [
            name,
            way,
            *(percent(figures[key]) for key in (keys if "libri" in name else keys[:2])),
        ] + [""] * 3 * ("an4" in name)


def owners_of(identifier: Identifier, clips: list[Clip]) -> Tensor:
    return torch.tensor([identifier.speakers.index(clip.speaker) for clip in clips])


def accepted(model: SpeakerModel, scores: Tensor, owners: Tensor | None, count: int) -> float:
    """The mean over random rosters. Clips whose `owners` are on a roster are not its strangers."""
    owners = torch.full((len(scores),), -1) if owners is None else owners
    generator, shares = torch.Generator().manual_seed(0), []
    for _ in range(ROSTERS if count < model.speakers else 1):
        roster = torch.randperm(model.speakers, generator=generator)[:count]
        few = model.replace(statistics=model.statistics[roster])
        best = scores[~torch.isin(owners, roster)][:, roster].amax(1)
        shares.append((best > Parametric().threshold(few.roster(), 0.05, count)).float().mean())
    return float(torch.stack(shares).mean())


def strangers(corpora: Path) -> Iterator[list[str]]:
    identifier = enrolled(corpora / "libri-cross.csv")
    trials = {
        "libri-cross, and `strangers/`": (identifier, identifier.score(corpora / "strangers"), None)
    }
    for name in "libri-8-2", "an4-8-2":
        identifier, clips = enrolled(corpora / f"{name}.csv"), tested(corpora / f"{name}.csv")
        trials[f"{name}, and its others"] = (
            identifier,
            identifier.score(clips),
            owners_of(identifier, clips),
        )
    for title, (identifier, scores, owners) in trials.items():
        model = identifier.model
        most = model.speakers - 20 * (owners is not None)  # Some must be left to be strangers.
        yield [
            title,
            *(percent(accepted(model, scores, owners, n)) if n <= most else "" for n in COUNTS),
        ]


def rooms(path: Path) -> Iterator[list[str]]:
    """Accuracy where only the test clips are in a room, and strangers where everybody is."""
    clips, tests, clean = manifest.read(path), tested(path), enrolled(path)
    owners = owners_of(clean, tests)
    for title, room in ROOMS.items():
        heard = [room.hear(clip) for clip in tests]
        voices = {
            name: [room.hear(c) for c in clips if (c.speaker, c.split) == (name, "train")]
            for name in clean.speakers
        }
        there, row = Identifier.create(device="cpu"), [title]
        there.enroll(voices)
        scorer = clean.model.scorer.replace(channels=clean.model.scorer.channels[:0])
        for model in clean.model.replace(scorer=scorer), clean.model:
            scores = Identifier(replace(clean.stored, model=model), "cpu").score(heard)
            row.append(percent((scores.argmax(1) == owners).float().mean()))
        scores = there.score(heard)
        yield [*row, *(percent(accepted(there.model, scores, owners, n)) for n in COUNTS[:3])]


def timeline(path: Path, seed: int) -> float:
    """The share of ten minutes, joined from five speakers' test clips, that is labelled rightly."""
    random, clips = np.random.default_rng(seed), manifest.read(path)
    five = random.choice(sorted({clip.speaker for clip in clips}), 5, replace=False)
    identifier = Identifier.create(device="cpu")
    identifier.enroll({n: [c for c in clips if (c.speaker, c.split) == (n, "train")] for n in five})
    unseen, parts, truth = [clip for clip in tested(path) if clip.speaker in five], [], []
    while len(truth) < 60_000:
        clip = unseen[random.integers(len(unseen))]
        samples, _ = soundfile.read(clip.path, dtype="float32")
        parts.append(samples[: len(samples) // 160 * 160])
        truth += [clip.speaker] * (len(samples) // 160)
    turns = identifier.timeline(np.concatenate(parts), 16000)
    return sum(
        truth[round(100 * t.start) : round(100 * t.end)].count(t.speaker) for t in turns
    ) / len(truth)


def changed_by_pruning(path: Path, recipe: str) -> int:
    identifier = trained(path, recipe)
    pruned, full = (identifier.identify(tested(path), prune=prune) for prune in (True, False))
    return sum(one.speaker != other.speaker for one, other in zip(pruned, full, strict=True))


def main(corpora: Path) -> None:
    header = [
        "accuracy",
        "EER",
        "named right at 5% of strangers",
        "named right",
        "strangers accepted",
    ]
    print_table(
        ["list", "made by", *header], (row for name in LISTS for row in accuracy(corpora, name))
    )

    print_table(
        ["strangers accepted, by the number enrolled", *map(str, COUNTS)], strangers(corpora)
    )
    header = ["accuracy without the directions", "with", *(f"accepted by {n}" for n in COUNTS[:3])]
    print_table(["room", *header], rooms(corpora / "libri-cross.csv"))

    shares = {
        name: [timeline(corpora / f"{name}.csv", seed) for seed in range(DRAWS)]
        for name in ("libri-cross", "libri-3-7", "an4-3-7")
    }
    print_table(
        ["timeline", "mean", "worst"],
        ([k, percent(np.mean(v)), percent(min(v))] for k, v in shares.items()),
    )

    recipes = "vq", "hwd_gvq", "pndm_gvq", "gmm", "gmm_mmd"
    rows = ([n, *(changed_by_pruning(corpora / f"{n}.csv", r) for r in recipes)] for n in LISTS[:3])
    print_table(["decisions that pruning changes", *recipes], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
