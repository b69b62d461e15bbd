"""The decisions that pruning changes: `python -m experiments.pruning CORPORA`."""

import subprocess
import sys
from pathlib import Path

from experiments.timing import print_table
from spkid_torch import Identifier
from spkid_torch.audio.clips import Clip
from spkid_torch.corpora import manifest

LISTS = "libri-cross", "libri-3-7", "libri-8-2"
RECIPES = "vq", "hwd_gvq", "pndm_gvq", "gmm", "gmm_mmd"


def trained(path: Path, recipe: str) -> Identifier:
    folder = Path("outputs/pruning") / f"{path.stem}-{recipe}"
    settings = f"data.path='{path}'", f"model={recipe}", "validate=false", f"hydra.run.dir={folder}"
    command = [Path(sys.executable).with_name("spkid-train"), "data=manifest", *settings]
    subprocess.run(command, check=True, capture_output=True)
    return Identifier.load(folder / "model.safetensors", "cpu")


def tested(path: Path) -> list[Clip]:
    return [clip for clip in manifest.read(path) if clip.split == "test"]


def changed(path: Path, recipe: str) -> int:
    identifier = trained(path, recipe)
    pruned, full = (identifier.identify(tested(path), prune=prune) for prune in (True, False))
    return sum(one.speaker != other.speaker for one, other in zip(pruned, full, strict=True))


if __name__ == "__main__":
    corpora = Path(sys.argv[1]).resolve()
    rows = ([name, *(changed(corpora / f"{name}.csv", r) for r in RECIPES)] for name in LISTS)
    print_table(["decisions that pruning changes", *RECIPES], rows)
