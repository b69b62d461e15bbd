"""Whether validation ranks settings as the test does: `python -m experiments.validation LIST...`.

It also tells which α validation chooses. No test clip has a part in that.
"""

import sys
from pathlib import Path

import torch
from scipy.stats import spearmanr

from experiments.timing import print_table
from spkid_torch import SpeakerDataModule
from spkid_torch.models.base import SpeakerModel
from spkid_torch.models.labelled import Labelled
from spkid_torch.training import presets

ALPHAS = 0.01, 0.02, 0.04, 0.08, 0.2, 0.4
SETTINGS = [(name, {"alpha": alpha}) for name in ("gvq", "pndm_gvq") for alpha in ALPHAS]
SETTINGS += [(name, {"size": size}) for name in ("vq", "pndm") for size in (8, 16, 32)]
PIECES = 10, 1.0, 0.5  # Seconds.


def accuracy(model: SpeakerModel, speech: Labelled) -> float:
    return 100 * float((model(speech.frames).argmax(1) == speech.labels).float().mean())


def main(paths: list[Path]) -> None:
    correlations, figures = [], []
    for path in paths:
        (data := SpeakerDataModule(path)).setup()
        (fitted, held), hop, rows = data.divide(), data.corpus.extractor.front_end.hop_seconds, []
        tests = [
            Labelled(batch.frames, batch.labels - batch.labels[0]) for batch in data.corpus.tests()
        ]
        assert len(tests) == 1, "give a list of at most 1,024 test clips"
        for name, settings in SETTINGS:
            recipe, _ = presets.recipe(name, settings)
            model, final = recipe.trained(fitted), recipe.trained(data.corpus.speech)
            pieces = [accuracy(model, held.cut(round(seconds / hop))) for seconds in PIECES]
            rows.append([*pieces, accuracy(final, tests[0])])
        *validations, test = torch.tensor(rows).T
        losses = [float(test.max() - test[each.argmax()]) for each in validations]
        correlations.append(
            [path.stem, *(spearmanr(each, test)[0] for each in validations), *losses]
        )
        figures.append([f"{row[1]:.1f} / {row[-1]:.1f}" for row in rows])
    kinds = [
        f"{kind}, {each}"
        for kind in ("Spearman", "points lost")
        for each in ("whole", "1 s", "0.5 s")
    ]
    print_table(["list", *kinds], correlations)
    rows = (
        [name, str(settings), *cells]
        for (name, settings), *cells in zip(SETTINGS, *figures, strict=True)
    )
    print_table(["validation on 1 s / test", "", *(path.stem for path in paths)], rows)


if __name__ == "__main__":
    main(list(map(Path, sys.argv[1:])))
