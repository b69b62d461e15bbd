"""What `evaluate` reports, from the scores of test clips and strangers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from spkid_torch.errors import CorpusError, abridged
from spkid_torch.evaluation import metrics
from spkid_torch.models.base import SpeakerModel


class Heard(NamedTuple):
    """Clips' scores, on the CPU."""

    scores: Tensor
    """`(clips, speakers)`, as the models give them."""
    seconds: Tensor
    """`(clips,)`: how much speech each holds."""
    telephone: Tensor
    """`(clips, speakers)`: which scores are the telephone band's."""
    mixed: Tensor
    """`(clips,)`: which plainly hold several voices, where that was looked for."""


class Scored(NamedTuple):
    """Clips, each once, with their raw scores."""

    heard: Heard
    names: list[str]
    digests: list[str]
    speakers: list[str]
    """Whose each clip is. A stranger has no name."""
    warnings: list[str]

    @classmethod
    def once_each(
        cls, heard: Heard, names: list[str], digests: list[str], speakers: Sequence[str]
    ) -> Self:
        """Leave out copies, which would pass for more evidence than they are."""
        speakers, firsts, copies = speakers or [""] * len(names), dict[str, int](), []
        for row, digest in enumerate(digests):
            if speakers[first := firsts.setdefault(digest, row)] != speakers[row]:
                raise CorpusError(f"{names[row]}: copies {names[first]}, under another name")
            copies += [names[row]] * (first != row)
        rows = list(firsts.values())
        kept = ([each[row] for row in rows] for each in (names, digests, speakers))
        warnings = [f"repeated audio counts once: {abridged(copies)}"] * bool(copies)
        return cls(
            Heard(*(each[rows] for each in heard)), next(kept), next(kept), next(kept), warnings
        )


@dataclass(frozen=True)
class Evaluation:
    """Rates are from 0 to 1. One that the clips or the model cannot give is None."""

    figures: dict[str, Any]
    cumulative_match: Tensor
    tradeoff: metrics.Tradeoff | None
    clips: list[tuple[str, str]]
    """The name and the speaker of each row of `scores`. A stranger's speaker is empty."""
    scores: Tensor
    """`(clips, speakers)`, normalised: what the figures were computed on."""
    warnings: list[str]


def evaluate(
    model: SpeakerModel,
    names: list[str],
    clips: Scored,
    unknown: Scored | None,
    threshold: float | None,
    false_accept: float,
    bars: Sequence[Tensor | None],
) -> Evaluation:
    """From the test `clips` of the speakers with these `names`, and the clips of strangers.

    `threshold` is the typical one, and `bars` are those of either's scores.
    """
    numbers = {name: number for number, name in enumerate(names)}
    labels = torch.tensor([numbers[name] for name in clips.speakers])
    scores = model.normalised(clips.heard.scores)
    strangers = model.normalised(unknown.heard.scores) if unknown else None
    places = metrics.ranks(scores, labels)
    right, own = places == 1, scores.gather(1, labels.unsqueeze(1)).squeeze(1)
    tradeoff = metrics.verification(scores, labels, strangers)
    raw = metrics.verification(
        clips.heard.scores, labels, unknown.heard.scores if unknown else None
    )
    figures: dict[str, Any] = {
        "clips": len(scores),
        "speakers": scores.shape[1],
        "accuracy": _share(right),
        "accuracy_interval": list(metrics.wilson_interval(int(right.sum()), len(right))),
        "top5": _share(places <= 5),
        "normalisation": model.normalisation,
        "eer": tradeoff.equal_error_rate() if tradeoff else None,
        "raw_eer": raw.equal_error_rate() if raw else None,
        "min_dcf": tradeoff.least_cost() if tradeoff else None,
        "threshold": threshold,
        "false_accept": false_accept,
    }
    if bars[0] is not None:
        named = _named(scores, bars[0])
        figures["named_right"], figures["named_wrong"] = (
            _share(named & right),
            _share(named & ~right),
        )
        figures["rejected"] = _share(~named)
    if strangers is not None:
        best = strangers.amax(1).sort(descending=True).values
        figures["strangers"] = len(best)
        figures["strangers_accepted"] = (
            None if bars[1] is None else _share(_named(strangers, bars[1]))
        )
        bar = best[int(false_accept * len(best) + 1e-9)]
        figures["named_right_at_false_accept"] = _share(right & (own > bar))
    both = [clips, unknown] if unknown else [clips]
    return Evaluation(
        figures,
        metrics.cumulative_match(places, scores.shape[1]),
        tradeoff,
        [clip for each in both for clip in zip(each.names, each.speakers, strict=True)],
        scores if strangers is None else torch.cat([scores, strangers]),
        [warning for each in both for warning in each.warnings],
    )


def _named(scores: Tensor, bars: Tensor) -> Tensor:
    return (scores > bars).gather(1, scores.argmax(1, keepdim=True)).squeeze(1)


def _share(flags: Tensor) -> float:
    return float(flags.double().mean())
