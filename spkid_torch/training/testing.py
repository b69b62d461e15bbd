"""A trained model on its test clips, under each condition."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from spkid_torch.audio.conditions import Played
from spkid_torch.evaluation.metrics import ranks, verification, wilson_interval
from spkid_torch.report.runs import Prediction
from spkid_torch.storage import Stored
from spkid_torch.training.corpus import Corpus


class Tested(NamedTuple):
    predictions: list[Prediction]
    scores: Tensor
    """Normalised, `(clips, speakers)`."""
    labels: Tensor
    figures: dict[str, Any]


def measured(corpus: Corpus, stored: Stored, played: Played | None = None) -> Tested:
    """Score every test clip against every speaker, without pruning."""
    figures = dict.fromkeys(["accuracy", "accuracy_interval", "eer", "min_dcf"])
    if not (batches := corpus.tests(played)):
        return Tested([], torch.empty(0, len(stored.speakers)), torch.empty(0), figures)
    device, names = corpus.extractor.front_end.device, stored.names
    raw = torch.cat([stored.model(batch.frames.to(device)).cpu() for batch in batches])
    labels, scores = torch.cat([batch.labels for batch in batches]), stored.model.normalised(raw)
    rows = zip(
        corpus.testing, *(x.tolist() for x in (*raw.max(1), ranks(raw, labels))), strict=True
    )
    predictions = [
        Prediction(str(c), c.speaker, names[best], round(s, 5), r) for c, s, best, r in rows
    ]
    right = sum(each.rank == 1 for each in predictions)
    figures |= {
        "accuracy": right / len(labels),
        "accuracy_interval": wilson_interval(right, len(labels)),
    }
    if tradeoff := verification(scores, labels):
        figures |= {"eer": tradeoff.equal_error_rate(), "min_dcf": tradeoff.least_cost()}
    return Tested(predictions, scores, labels, figures)
