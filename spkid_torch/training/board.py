"""A run's TensorBoard events. Speakers' names go only into the file that ends `.confusion`."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lightning.pytorch.loggers import TensorBoardLogger

from spkid_torch.evaluation.runs import CONFUSION_SUFFIX, Prediction, confusions, printable


@contextmanager
def logger_in(folder: Path, suffix: str = "") -> Iterator[TensorBoardLogger]:
    """A logger with an events file of its own, whose name ends in `suffix`."""
    with TemporaryDirectory() as scratch:
        if printable(os.fspath(folder)) != os.fspath(folder):  # TensorBoard takes only UTF-8 paths.
            (link := Path(scratch, "run")).symlink_to(folder.absolute())
            folder = link
        yield TensorBoardLogger(
            folder, name="", version="", default_hp_metric=False, filename_suffix=suffix
        )


def publish(folder: Path, metrics: Mapping[str, Any], predictions: list[Prediction]) -> None:
    """Every run gives the same columns, since the HParams tab takes them from just one."""
    model = metrics["settings"]["model"]
    columns = {
        "method": printable(str(model["name"])),
        "S": model.get("size", 0),
        "D": metrics["settings"]["features"]["dim"],
        "alpha": float(model.get("alpha", 0)),
        "eta": float(model.get("eta", 0)),
        "seed": metrics["seed"],
        "speech": "synthetic" if metrics["synthetic"] else "real",
    }
    final = {"final/accuracy": "accuracy", "final/validation_accuracy": "validation_accuracy"}
    with logger_in(folder) as logger:
        logger.log_hyperparams(
            columns, {k: metrics[v] for k, v in final.items() if metrics[v] is not None}
        )
        logger.experiment.close()
    if predictions:
        from spkid_torch.evaluation import plots  # matplotlib is slow to import.

        image = plots.pixels(plots.confusion(confusions(predictions), metrics["synthetic"]))
        with logger_in(folder, CONFUSION_SUFFIX) as logger:
            logger.experiment.add_image("final/confusion", image, 0, dataformats="HWC")
            logger.experiment.close()
