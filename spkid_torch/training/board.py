"""What a finished run gives its loggers. Names go only into the file that ends `.confusion`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lightning.pytorch.loggers import Logger, TensorBoardLogger
from torch.utils.tensorboard.summary import hparams

from spkid_torch.report.runs import CONFUSION_SUFFIX, Prediction, confusions, flattened, printable


@contextmanager
def in_utf8(folder: Path) -> Iterator[str]:
    """A name for the folder that TensorBoard takes."""
    with TemporaryDirectory() as scratch:
        if printable(os.fspath(folder)) != os.fspath(folder):
            (link := Path(scratch, "run")).symlink_to(folder.absolute())
            folder = link
        yield os.fspath(folder)


def publish(
    loggers: Sequence[Logger], metrics: Mapping[str, Any], predictions: list[Prediction]
) -> None:
    """Every setting is a column, and so whatever was swept."""
    settings, model = flattened(metrics["settings"]), metrics["settings"]["model"]
    columns = {
        "method": settings["model.name"],
        "S": model.get("size", 0),
        "D": settings["features.dim"],
        "alpha": float(model.get("alpha", 0)),
        "eta": float(model.get("eta", 0)),
        "seed": metrics["seed"],
        "speech": "synthetic" if metrics["synthetic"] else "real",
    } | {key: "null" if value is None else value for key, value in settings.items()}
    final = {"final/accuracy": "accuracy", "final/validation_accuracy": "validation_accuracy"}
    results = {tag: metrics[key] for tag, key in final.items() if metrics[key] is not None}
    for name, figures in metrics["conditions"].items() if predictions else ():
        results |= {
            f"final/{name}/{k}": figures[k] for k in ("accuracy", "eer") if figures[k] is not None
        }
    for logger in loggers:
        if isinstance(logger, TensorBoardLogger):
            # Without an experiment's summary, the HParams tab takes its columns from all runs.
            for summary in hparams(columns, {})[1:]:
                logger.experiment._get_file_writer().add_summary(summary)
            logger.log_metrics(results, 0)
            logger.experiment.close()
            if predictions:
                _draw_confusions(logger.log_dir, predictions, metrics["synthetic"])
        else:
            logger.log_hyperparams(columns)
            logger.log_metrics(results, 0)
            logger.finalize("success")


def _draw_confusions(folder: str, predictions: list[Prediction], synthetic: bool) -> None:
    from spkid_torch.report import plots  # matplotlib is slow to import.

    image = plots.pixels(plots.confusion(confusions(predictions), synthetic))
    writer = TensorBoardLogger(folder, "", "", filename_suffix=CONFUSION_SUFFIX).experiment
    writer.add_image("visual/confusion", image, 0, dataformats="HWC")
    writer.close()
