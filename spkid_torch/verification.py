"""Scoring a list of verification trials, with each recording embedded once."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from spkid_torch.audio.extraction import Extractor
from spkid_torch.corpora import listing, trial_lists
from spkid_torch.evaluation import metrics
from spkid_torch.storage import Stored

_TRIALS_AT_ONCE = 256


@dataclass(frozen=True)
class Verification:
    trials: list[trial_lists.Trial]
    scores: Tensor
    """`(trials,)`."""
    figures: dict[str, Any]
    """One that the labels or the model cannot give is None."""


def verified(
    stored: Stored, extractor: Extractor, path: listing.Location, root: listing.Location
) -> Verification:
    """The enrolled speakers take no part."""
    trials, empty = trial_lists.read(path), stored.model.emptied()
    ids = {key: at for at, key in enumerate(dict.fromkeys(k for t in trials for k in t[:2]))}
    owned = trial_lists.clips_of(list(ids), root)
    clips = {clip: at for at, clip in enumerate(dict.fromkeys(c for own in owned for c in own))}
    rows = torch.cat([empty.summed(extractor.frames(b)) for b in extractor.usable(list(clips))])
    statistics = torch.stack([rows[[clips[clip] for clip in own]].sum(0) for own in owned])
    scores, chances = [], []
    for block in torch.tensor([(ids[t.enrolled], ids[t.test]) for t in trials]).split(
        _TRIALS_AT_ONCE
    ):
        found, roster, frames = empty.compared(*(statistics[side] for side in block.T))
        seconds = frames * stored.front_end.hop_seconds
        scores.append(found.diagonal())
        if (p := stored.calibrator.built_in().probabilities(roster, seconds, found, 1)) is not None:
            chances.append(p.diagonal())
    figures: dict[str, Any] = {"trials": len(trials), "recordings": len(clips)}
    figures |= dict.fromkeys(["eer", "min_dcf", "cllr", "min_cllr"])
    result, targets = torch.cat(scores), torch.tensor([bool(each.target) for each in trials])
    if targets.any() and not targets.all():
        tradeoff = metrics.Tradeoff.of(result[targets], result[~targets])
        figures |= {"eer": tradeoff.equal_error_rate(), "min_dcf": tradeoff.least_cost()}
        figures["min_cllr"] = metrics.cllr(metrics.best_calibrated(result, targets), targets)
        figures["cllr"] = metrics.cllr(torch.cat(chances), targets) if chances else None
    return Verification(trials, result, figures)
