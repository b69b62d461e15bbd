"""A trained model on its test clips, under each condition."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from spkid_torch.audio.conditions import Condition
from spkid_torch.evaluation.metrics import closed_set_figures, ranks
from spkid_torch.report.runs import Prediction
from spkid_torch.storage import Stored
from spkid_torch.training.corpus import Corpus


class Tested(NamedTuple):
    predictions: list[Prediction]
    scores: Tensor
    """Normalised, `(clips, speakers)`."""
    labels: Tensor
    figures: dict[str, Any]


def measured(corpus: Corpus, stored: Stored, condition: Condition | None = None) -> Tested:
    """Score every test clip against every speaker, without pruning."""
    if not (batches := corpus.tests(condition)):
        figures = dict.fromkeys(["accuracy", "accuracy_interval", "eer", "min_dcf"])
        return Tested([], torch.empty(0, len(stored.speakers)), torch.empty(0), figures)
    device, names = stored.front_end.device, stored.names
    raw = torch.cat([stored.model(batch.frames.to(device)).cpu() for batch in batches])
    labels, scores = torch.cat([batch.labels for batch in batches]), stored.model.normalised(raw)
    rows = zip(corpus.tested, *(x.tolist() for x in (*raw.max(1), ranks(raw, labels))), strict=True)
    predictions = [
        Prediction(str(c), c.speaker, names[best], round(s, 5), r) for c, s, best, r in rows
    ]
    return Tested(predictions, scores, labels, closed_set_figures(scores, labels))
