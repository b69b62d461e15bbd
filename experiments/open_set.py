"""The supervector's figures, and pruning's: `python -m experiments.open_set CORPORA`.

CORPORA holds the lists and `strangers/` that docs/results.md describes.
"""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
import torch

from experiments.timing import print_table
from spkid_torch import Identifier
from spkid_torch.data.clips import Clip
from spkid_torch.data.corpora import manifest
from spkid_torch.models import Supervectors

LISTS = "libri-cross", "libri-3-7", "libri-8-2", "an4-3-7", "an4-8-2"
ROSTERS = 60


def trained(path: Path, recipe: str) -> Identifier:
    folder = Path("outputs/open_set") / f"{path.stem}-{recipe}"
    settings = f"data.path='{path}'", f"model={recipe}", "rehearse=false", f"hydra.run.dir={folder}"
    command = [Path(sys.executable).with_name("spkid-train"), "data=manifest", *settings]
    subprocess.run(command, check=True, capture_output=True)
    return Identifier.load(folder / "model.safetensors", "cpu")


def enrolled(path: Path) -> Identifier:
    identifier = Identifier.create(device="cpu")
    identifier.enroll(path)
    return identifier


def tested(path: Path) -> list[Clip]:
    return [clip for clip in manifest.read(path) if clip.split == "test"]


def percent(share: float | torch.Tensor) -> str:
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


def accepted(identifier: Identifier, strangers: Path | list[Clip], count: int) -> str:
    """The mean over random rosters, where an enrolled speaker's clips are not strangers'."""
    model, scores = identifier.model, identifier.score(strangers)
    assert isinstance(model, Supervectors)
    owners = torch.full((len(scores),), -1)
    if isinstance(strangers, list):
        owners = torch.tensor([identifier.speakers.index(clip.speaker) for clip in strangers])
    if count > model.speakers - 20 * isinstance(strangers, list):
        return ""
    generator, shares = torch.Generator().manual_seed(0), []
    for _ in range(ROSTERS if count < model.speakers else 1):
        roster = torch.randperm(model.speakers, generator=generator)[:count]
        some = model.changed(counts=model.counts[roster], sums=model.sums[roster])
        best = scores[~torch.isin(owners, roster)][:, roster].amax(1)
        shares.append((best > some.threshold(0.05, count)).float().mean())
    return percent(torch.stack(shares).mean())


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

    counts, cross = (1, 2, 5, 20, 118), corpora / "libri-cross.csv"
    cases = {
        "libri-cross, and `strangers/`": (cross, corpora / "strangers"),
        **{
            f"{n}, and its other speakers": (corpora / f"{n}.csv", tested(corpora / f"{n}.csv"))
            for n in ("libri-8-2", "an4-8-2")
        },
    }
    rosters = ((title, enrolled(path), strangers) for title, (path, strangers) in cases.items())
    rows = (
        [title, *(accepted(model, others, n) for n in counts)] for title, model, others in rosters
    )
    print_table(["strangers accepted, by the number enrolled", *map(str, counts)], rows)

    shares = {
        name: [timeline(corpora / f"{name}.csv", seed) for seed in range(5)]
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
