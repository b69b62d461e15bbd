"""Each window's voice: cluster a few minutes at a time, join those clusters, then smooth."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from spkid_torch.audio.extraction import Extractor
from spkid_torch.audio.speech import Speech
from spkid_torch.diarization import clustering
from spkid_torch.diarization.clustering import Clusters
from spkid_torch.storage import Stored

_WINDOWS_AT_ONCE = 400  # So that time grows linearly.
_CHANGE_COST = 0.3


class _Stretch(NamedTuple):
    """A few minutes, clustered by themselves."""

    clusters: Clusters
    totals: np.ndarray
    """`(clusters, length)`: the sum of each one's embeddings."""
    products: np.ndarray
    """`(windows, clusters)`: each embedding times those sums."""


def labelled(
    stored: Stored, extractor: Extractor, speech: Speech, spans: np.ndarray, count: int | None
) -> np.ndarray:
    """A label for each of the `spans`, of `count` voices if that is known."""
    band, stretches = stored.bands[-1 if speech.narrowband else 0], []
    extractor = replace(extractor, front_end=band.front_end)
    same = clustering.SAME_IF_NORMALISED if band.model.cohort else clustering.SAME
    caution = 0.15 if count is None else 0.3  # What is joined within a stretch stays joined.
    for own in np.array_split(spans, -(-len(spans) // _WINDOWS_AT_ONCE)):
        clips = [speech.only(np.s_[first:last]) for first, last in own]
        vectors = band.model.embed(extractor.frames(clips)).cpu().numpy()
        stretches.append(_clustered(vectors, own, same + caution))
    bounds = np.cumsum([0, *(len(each.totals) for each in stretches)])
    places = [slice(*each) for each in pairwise(bounds)]
    whole = _together(stretches, places)
    voices = clustering.merged(whole, same, count)
    if count is None:
        voices = clustering.without_scraps(whole.grouped(voices))[voices]
    members = np.eye(voices.max() + 1, dtype="f")[voices]
    cosines = [_cosines(each, members[own]) for each, own in zip(stretches, places, strict=True)]
    return _smoothed(np.concatenate(cosines) / max(whole.prior, 1e-3) ** 0.5, spans)


def _clustered(vectors: np.ndarray, spans: np.ndarray, least: float) -> _Stretch:
    windows, labels = clustering.of_windows(vectors, spans)
    labels = clustering.merged(windows.grouped(labels), least)[labels]
    totals = np.eye(labels.max() + 1, dtype="f")[labels].T @ vectors
    return _Stretch(windows.grouped(labels), totals, vectors @ totals.T)


def _together(stretches: list[_Stretch], places: list[slice]) -> Clusters:
    sizes = np.concatenate([each.clusters.sizes for each in stretches])
    totals = np.concatenate([each.totals for each in stretches])
    prior = float(np.median([each.clusters.prior for each in stretches]))
    whole = Clusters(totals @ totals.T, np.outer(sizes, sizes), sizes, prior)
    for each, own in zip(stretches, places, strict=True):
        whole.sums[own, own], whole.pairs[own, own] = each.clusters.sums, each.clusters.pairs
    return whole


def _cosines(stretch: _Stretch, members: np.ndarray) -> np.ndarray:
    """Each window against the voices that its stretch holds. `members` is `(clusters, voices)`."""
    norms = np.linalg.norm(members.T @ stretch.totals, axis=1)
    return np.where(norms > 0, stretch.products @ members / np.maximum(norms, 1e-9), -9)


def _smoothed(cosines: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """The Viterbi path, where a change of voice costs less across a pause."""
    costs = _CHANGE_COST * np.where(spans[1:, 0] < spans[:-1, 1], 1, 0.3)
    totals, earlier = cosines[0], np.zeros(cosines.shape, int)
    for at, cost in enumerate(costs, 1):
        stays = totals >= totals.max() - cost
        earlier[at] = np.where(stays, np.arange(len(totals)), totals.argmax())
        totals = np.maximum(totals, totals.max() - cost) + cosines[at]
    path = np.full(len(cosines), totals.argmax())
    for at in range(len(cosines) - 1, 0, -1):
        path[at - 1] = earlier[at, path[at]]
    return path
