"""What `evaluate` reports, from the scores of test clips and strangers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from spkid_torch.evaluation import metrics
from spkid_torch.evaluation.scored import UniqueClips
from spkid_torch.models.base import SpeakerModel


@dataclass(frozen=True)
class Evaluation:
    """Rates are from 0 to 1. One that the clips or the model cannot give is None."""

    figures: dict[str, Any]
    cumulative_match: Tensor
    det_curve: metrics.DetCurve | None
    clips: list[tuple[str, str]]
    """The name and the speaker of each row of `scores`. A stranger's speaker is empty."""
    scores: Tensor
    """`(clips, speakers)`, normalised: what the figures were computed on."""
    warnings: list[str]


def evaluate(
    model: SpeakerModel,
    names: list[str],
    clips: UniqueClips,
    unknown: UniqueClips | None,
    threshold: float | None,
    false_accept: float,
    thresholds: Sequence[Tensor | None],
) -> Evaluation:
    """From the test `clips` of the speakers with these `names`, and the clips of strangers.

    `threshold` is the typical one, and `thresholds` are those of either's scores.
    """
    numbers = {name: number for number, name in enumerate(names)}
    labels = torch.tensor([numbers[name] for name in clips.speakers])
    scores = model.normalised(clips.scored.scores)
    strangers = model.normalised(unknown.scored.scores) if unknown else None
    places = metrics.ranks(scores, labels)
    right, own = places == 1, scores.gather(1, labels.unsqueeze(1)).squeeze(1)
    det_curve = metrics.verification(scores, labels, strangers)
    raw = metrics.verification(
        clips.scored.scores, labels, unknown.scored.scores if unknown else None
    )
    figures: dict[str, Any] = {
        "clips": len(scores),
        "speakers": scores.shape[1],
        "accuracy": _share(right),
        "accuracy_interval": list(metrics.wilson_interval(int(right.sum()), len(right))),
        "top5": _share(places <= 5),
        "normalisation": model.normalisation,
        "eer": det_curve.equal_error_rate() if det_curve else None,
        "raw_eer": raw.equal_error_rate() if raw else None,
        "min_dcf": det_curve.min_dcf() if det_curve else None,
        "threshold": threshold,
        "false_accept": false_accept,
    }
    if thresholds[0] is not None:
        named = _named(scores, thresholds[0])
        figures["named_right"] = _share(named & right)
        figures["named_wrong"] = _share(named & ~right)
        figures["rejected"] = _share(~named)
    if strangers is not None:
        best = strangers.amax(1).sort(descending=True).values
        figures["strangers"] = len(best)
        figures["strangers_accepted"] = (
            None if thresholds[1] is None else _share(_named(strangers, thresholds[1]))
        )
        cut = best[int(false_accept * len(best) + 1e-9)]
        figures["named_right_at_false_accept"] = _share(right & (own > cut))
    both = [clips, unknown] if unknown else [clips]
    return Evaluation(
        figures,
        metrics.cumulative_match(places, scores.shape[1]),
        det_curve,
        [clip for each in both for clip in zip(each.names, each.speakers, strict=True)],
        scores if strangers is None else torch.cat([scores, strangers]),
        [warning for each in both for warning in each.warnings],
    )


def _named(scores: Tensor, thresholds: Tensor) -> Tensor:
    return (scores > thresholds).gather(1, scores.argmax(1, keepdim=True)).squeeze(1)


def _share(flags: Tensor) -> float:
    return float(flags.double().mean())
