"""What `evaluate` reports, from the scores of test clips and strangers."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from spkid_torch.evaluation import metrics


@dataclass(frozen=True)
class Evaluation:
    """Rates are from 0 to 1. One that the clips or the model cannot give is None."""

    figures: dict[str, Any]
    cumulative_match: Tensor
    tradeoff: metrics.Tradeoff | None
    warnings: list[str] = field(default_factory=list)


def evaluate(
    scores: Tensor,
    labels: Tensor,
    strangers: Tensor | None,
    threshold: float | None,
    false_accept: float,
) -> Evaluation:
    """`scores` and `strangers` are `(clips, speakers)`, as the threshold is applied to them."""
    places = metrics.ranks(scores, labels)
    right, own = places == 1, scores.gather(1, labels.unsqueeze(1)).squeeze(1)
    is_target = torch.zeros_like(scores, dtype=torch.bool).scatter_(1, labels.unsqueeze(1), True)
    others = scores[~is_target]
    if not len(others) and strangers is not None:  # One speaker has no impostors but strangers.
        others = strangers.flatten()
    tradeoff = metrics.Tradeoff.of(own, others) if len(others) else None
    figures: dict[str, Any] = {
        "clips": len(scores),
        "speakers": scores.shape[1],
        "accuracy": _share(right),
        "accuracy_interval": list(metrics.wilson_interval(int(right.sum()), len(right))),
        "top5": _share(places <= 5),
        "eer": tradeoff.equal_error_rate() if tradeoff else None,
        "min_dcf": tradeoff.least_cost() if tradeoff else None,
        "threshold": threshold,
        "false_accept": false_accept,
    }
    if threshold is not None:
        named = scores.amax(1) > threshold
        figures["named_right"], figures["named_wrong"] = (
            _share(named & right),
            _share(named & ~right),
        )
        figures["rejected"] = _share(~named)
    if strangers is not None:
        best = strangers.amax(1).sort(descending=True).values
        figures["strangers"] = len(best)
        figures["strangers_accepted"] = None if threshold is None else _share(best > threshold)
        bar = best[int(false_accept * len(best) + 1e-9)]
        figures["named_right_at_false_accept"] = _share(right & (own > bar))
    return Evaluation(figures, metrics.cumulative_match(places, scores.shape[1]), tradeoff)


def _share(flags: Tensor) -> float:
    return float(flags.double().mean())
