"""The supervector's figures, and pruning's: `python -m experiments.open_set CORPORA`.

CORPORA holds the lists and `strangers/` that docs/results.md describes.
"""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from torch import Tensor

from experiments.timing import print_table
from spkid_torch import Identifier
from spkid_torch.audio.clips import Clip
from spkid_torch.corpora import manifest

LISTS = "libri-cross", "libri-3-7", "libri-8-2", "an4-3-7", "an4-8-2"


def trained(path: Path, recipe: str) -> Identifier:
    folder = Path("outputs/open_set") / f"{path.stem}-{recipe}"
    settings = f"data.path='{path}'", f"model={recipe}", "validate=false", f"hydra.run.dir={folder}"
    command = [Path(sys.executable).with_name("spkid-train"), "data=manifest", *settings]
    subprocess.run(command, check=True, capture_output=True)
    return Identifier.load(folder / "model.safetensors", "cpu")


def enrolled(path: Path) -> Identifier:
    identifier = Identifier.create(model="supervector", device="cpu")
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

    recipes = "vq", "hwd_gvq", "pndm_gvq", "gmm", "gmm_mmd"
    rows = ([n, *(changed_by_pruning(corpora / f"{n}.csv", r) for r in recipes)] for n in LISTS[:3])
    print_table(["decisions that pruning changes", *recipes], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
