"""The comparisons by which an enrolment notices clips under the wrong name.

`statistics` has a row for each piece of the numbered `clips`, and each speaker's lie together.
"""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from spkid_torch.models.base import Comparison

if TYPE_CHECKING:
    from spkid_torch.embedding.model import EmbeddingModel


def within(
    model: "EmbeddingModel",
    statistics: Tensor,
    labels: Tensor,
    clips: Tensor,
    pairs: Tensor | None = None,
) -> list[Comparison]:
    """Divide each speaker's clips in the ways most likely to part two voices, and score those.

    It also adds their scores for each other to the speakers' `pairs`.
    """
    vectors, labels = model.vectors(statistics), labels.cpu()
    scores, speakers, masks = model.scorer(vectors, vectors).cpu(), [], []
    for speaker in labels.unique().tolist():
        own = labels == speaker
        among = scores[own][:, own]
        if pairs is not None:
            pairs[speaker] += pairs.new_tensor(
                [among.sum() - among.trace(), among.numel() - len(among)]
            )
        for part in _divisions(among):
            side = own.masked_scatter(own, part)
            speakers.append(speaker)
            masks += [side, own & ~side]
    if not masks:
        return []
    sides = model.vectors(_pooled(statistics, torch.stack(masks)))
    across = model.scorer(sides.rows(slice(0, None, 2)), sides.rows(slice(1, None, 2)))
    return [
        Comparison(speaker, speaker, score, clips[mask.cpu()].unique().tolist())
        for speaker, score, mask in zip(speakers, across.diag().tolist(), masks[::2], strict=True)
    ]


def with_known(
    model: "EmbeddingModel", statistics: Tensor, labels: Tensor, clips: Tensor
) -> tuple[list[Comparison], list[Comparison]]:
    """Each known speaker's new audio against their own voice, and against the nearest."""
    known, own, nearest = labels[labels < model.speakers].unique(), [], []
    known = (
        known[(model.roster().frames[known.cpu()] > 0).to(known.device)] if len(known) else known
    )
    if len(known):
        masks = labels == known.unsqueeze(1)
        scores = model.scorer(model.vectors(_pooled(statistics, masks)), model.voices()).cpu()
        for speaker, row, mask in zip(known.tolist(), scores, masks, strict=True):
            own.append(
                Comparison(
                    speaker, speaker, float(row[speaker]), clips[mask.cpu()].unique().tolist()
                )
            )
            nearest.append(Comparison(speaker, int(row.argmax()), float(row.max())))
    return own, nearest


def of_new(model: "EmbeddingModel", known: int) -> list[Comparison]:
    """Each speaker after the first `known` against the nearest of those before them."""
    found: list[Comparison] = []
    for new in torch.arange(known, model.speakers).split(1024) if known < model.speakers else ():
        scores = model.scorer(model.voices().rows(new), model.voices()).cpu()
        later = torch.arange(model.speakers) >= new.unsqueeze(1)
        best, others = scores.masked_fill_(later, -torch.inf).max(1)
        found += map(Comparison, new.tolist(), others.tolist(), best.tolist())
    return found


def _divisions(scores: Tensor) -> list[Tensor]:
    """Masks of the least typical clip, and of the smaller side of the main difference."""
    count = len(scores)
    if count < 2:
        return []
    scores = scores.fill_diagonal_(float(scores.sum() - scores.trace()) / (count**2 - count))
    odd = torch.arange(count) == scores.sum(1).argmin()
    centred = scores - scores.mean(0) - scores.mean(1, keepdim=True) + scores.mean()
    side = torch.linalg.eigh(centred).eigenvectors[:, -1] > 0
    side = side if 2 * side.sum() <= count else ~side
    return [odd, side] if side.sum() > 1 else [odd]


def _pooled(statistics: Tensor, masks: Tensor) -> Tensor:
    return torch.tensordot(masks.to(statistics), statistics, 1)
