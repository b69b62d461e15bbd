"""Agglomerative clustering of windows, by a likeness that needs no threshold for each encoder.

Noise and brevity shrink all cosines alike. So two clusters' mean cosine is divided by that within
them, which estimates the cosine of their true voices.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.sparse import csr_array

SAME, SAME_IF_NORMALISED = 0.6, 0.7
"""The likeness from which two clusters are one voice. Cosines that need a cohort run higher."""

_PRIOR_PAIRS = 6
_MOST_WITHIN = 0.65  # Windows that are more alike share their words too.
_LEAST_WINDOWS = 6


class Clusters(NamedTuple):
    """Each has a row. Pairs of windows that overlap are left out, since they share their noise."""

    sums: np.ndarray
    """`(clusters, clusters)`: the summed cosines of their windows' pairs."""
    pairs: np.ndarray
    """The number of those."""
    sizes: np.ndarray
    prior: float
    """The typical cosine of two windows of one voice."""

    def grouped(self, labels: np.ndarray) -> Self:
        members = csr_array((np.ones(len(labels), "f"), (labels, np.arange(len(labels)))))
        sums, pairs = (members @ (members @ each).T for each in (self.sums, self.pairs))
        return self._replace(sums=sums, pairs=pairs, sizes=members @ self.sizes)

    def likeness(self) -> np.ndarray:
        within = self.sums.diagonal() + _PRIOR_PAIRS * self.prior
        within = np.sqrt((within / (self.pairs.diagonal() + _PRIOR_PAIRS)).clip(1e-4, _MOST_WITHIN))
        # Clusters that only overlap each other are one stretch of speech.
        across = np.where(self.pairs > 0, self.sums / np.maximum(self.pairs, 1), np.inf)
        likeness = across / np.outer(within, within)
        np.fill_diagonal(likeness, -np.inf)
        return likeness


def of_windows(vectors: np.ndarray, spans: np.ndarray) -> tuple[Clusters, np.ndarray]:
    """Each window as a cluster, and labels that group them into many small ones."""
    cosines = vectors @ vectors.T
    apart = (spans[:, :1] >= spans[:, 1]) | (spans[:, 1:] <= spans[:, 0])
    nearest = np.sort(np.where(apart, cosines, 0), 1)[:, -max(1, len(vectors) // 20) :]
    windows = Clusters(
        cosines * apart, apart.astype("f"), np.ones(len(spans)), float(np.median(nearest))
    )
    if len(vectors) < 2:
        return windows, np.zeros(len(vectors), int)
    distances = np.maximum(1 - cosines[np.triu_indices(len(vectors), 1)], 0)
    tree = linkage(distances, "average")
    return windows, fcluster(tree, max(len(vectors) // 6, 8), "maxclust") - 1


def merged(clusters: Clusters, least: float, count: int | None = None) -> np.ndarray:
    """Labels that join clusters down to a `least` likeness, or until there are `count`."""
    labels = np.arange(len(clusters.sizes))
    while len(clusters.sizes) > (count or 1):
        likeness = clusters.likeness()
        if likeness.max() < least:
            if count is None:
                break
            small = clusters.sizes < _LEAST_WINDOWS
            if small.any():  # A scrap must not take the place of one of the voices.
                likeness[~small] = -np.inf
        one, other = sorted(np.unravel_index(likeness.argmax(), likeness.shape))
        step = np.arange(len(likeness))
        step = np.where(step == other, one, step - (step > other))
        labels, clusters = step[labels], clusters.grouped(step)
    return labels


def without_scraps(clusters: Clusters) -> np.ndarray:
    """Labels that give a cluster of a few windows to the nearest, unless it is plainly another."""
    large = clusters.sizes >= min(_LEAST_WINDOWS, clusters.sizes.max())
    likeness = np.where(large, clusters.likeness(), -np.inf)
    nearest = likeness.argmax(1)
    large |= (clusters.sizes >= _LEAST_WINDOWS / 2) & (likeness.max(1) < SAME / 2)
    return np.unique(np.where(large, np.arange(len(large)), nearest), return_inverse=True)[1]
