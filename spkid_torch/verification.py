"""Scoring a list of verification trials, with each recording embedded once."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from spkid_torch import scoring
from spkid_torch.audio.clips import Clip, Location
from spkid_torch.audio.extraction import Extractor
from spkid_torch.corpora import trial_lists
from spkid_torch.corpora.trial_lists import Trial
from spkid_torch.embedding import EmbeddingModel
from spkid_torch.evaluation import metrics
from spkid_torch.storage import Band, Stored

_TRIALS_AT_ONCE = 256


@dataclass(frozen=True)
class Verification:
    trials: list[Trial]
    scores: Tensor
    """`(trials,)`."""
    figures: dict[str, Any]
    """One that the labels or the model cannot give is None."""


def verified(stored: Stored, extractor: Extractor, path: Location, root: Location) -> Verification:
    """The enrolled speakers take no part. A trial with telephone audio is scored in that band."""
    trials, wide = trial_lists.read(path), stored.bands[0]
    owned = trial_lists.clips_of(trials, root)
    scores, probabilities, narrow = _scored(wide, extractor, trials, owned)
    calls = [at for at, trial in enumerate(trials) if not narrow.isdisjoint(trial[:2])]
    if calls and (band := stored.telephone):
        reader, chosen = scoring.for_telephone(extractor, band), [trials[at] for at in calls]
        scores[calls], probabilities[calls], _ = _scored(band, reader, chosen, owned)
    recordings = {clip for own in owned.values() for clip in own}
    figures: dict[str, Any] = {"trials": len(trials), "recordings": len(recordings)}
    figures |= dict.fromkeys(["eer", "min_dcf", "cllr", "min_cllr"])
    targets = torch.tensor([bool(each.target) for each in trials])
    if targets.any() and not targets.all():
        det_curve = metrics.DetCurve.of(scores[targets], scores[~targets])
        figures |= {"eer": det_curve.equal_error_rate(), "min_dcf": det_curve.min_dcf()}
        figures["min_cllr"] = metrics.cllr(metrics.best_calibrated(scores, targets), targets)
        if not probabilities.isnan().any():
            figures["cllr"] = metrics.cllr(probabilities, targets)
    return Verification(trials, scores, figures)


def _scored(
    band: Band, extractor: Extractor, trials: list[Trial], owned: dict[str, list[Clip]]
) -> tuple[Tensor, Tensor, set[str]]:
    """The scores, their probabilities or NaN, and the ids that have telephone audio."""
    model, calibrator = band.model.emptied(), band.calibrator.built_in()
    assert isinstance(model, EmbeddingModel)
    ids = {key: at for at, key in enumerate(dict.fromkeys(k for t in trials for k in t[:2]))}
    clips = {clip: at for at, clip in enumerate(dict.fromkeys(c for k in ids for c in owned[k]))}
    parts, narrow = [], []
    for batch in extractor.usable(list(clips)):
        parts.append(model.summed(extractor.frames(batch)))
        narrow += [speech.narrowband for speech in batch]
    rows, places = torch.cat(parts), {key: [clips[clip] for clip in owned[key]] for key in ids}
    statistics = torch.stack([rows[own].sum(0) for own in places.values()])
    scores, probabilities = [], []
    pairs = torch.tensor([(ids[trial.enrolled], ids[trial.test]) for trial in trials])
    for block in pairs.split(_TRIALS_AT_ONCE):
        found, roster, frames = model.compared(*(statistics[side] for side in block.T))
        known = calibrator.probabilities(roster, frames * band.front_end.hop_seconds, found, 1)
        scores.append(found.diagonal())
        probabilities.append((found * torch.nan if known is None else known).diagonal())
    calls = {key for key, own in places.items() if any(narrow[at] for at in own)}
    return torch.cat(scores), torch.cat(probabilities), calls
