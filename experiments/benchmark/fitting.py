"""k-means and EM for all speakers, from the same start and for the same iterations."""

from collections.abc import Iterator
from copy import deepcopy

import faiss
import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture
from threadpoolctl import ThreadpoolController

from experiments.benchmark.race import Result, agree, fastest
from experiments.benchmark.speech import Corpus, Shape
from experiments.timing import timed
from spkid_torch.gmm.em import EM
from spkid_torch.gmm.model import Mixtures
from spkid_torch.models.labelled import Labelled
from spkid_torch.models.stage import Training
from spkid_torch.vq import lbg
from spkid_torch.vq.model import Codebooks

KMEANS_ITERATIONS, EM_ITERATIONS = 10, 5

type Speaker = tuple[np.ndarray, np.ndarray]
"""Frames, and the centres to start from."""


def _start(speech: Labelled, size: int) -> tuple[torch.Tensor, list[Speaker]]:
    own = speech.by_speaker
    centres = own.values[own.offsets[:-1, None] + own.lengths[:, None] * torch.arange(size) // size]
    return centres, [(x.numpy(), c.numpy()) for x, c in zip(own.unpack(), centres, strict=True)]


def kmeans(corpus: Corpus, shapes: list[Shape]) -> Iterator[Result]:
    return (_kmeans(corpus.training(shape), shape) for shape in shapes)


def em(corpus: Corpus, shapes: list[Shape]) -> Iterator[Result]:
    return (_em(corpus.training(shape), shape) for shape in shapes)


def _kmeans(speech: Labelled, shape: Shape) -> Result:
    centres, speakers = _start(speech, shape.size)

    def by_us() -> Codebooks:
        books = Codebooks(centres.clone(), torch.ones(shape.dim), speech.origin)
        lbg.kmeans(books, speech, KMEANS_ITERATIONS, tolerance=-1)  # Nobody stops early.
        return books

    def by_faiss(frames: np.ndarray, start: np.ndarray) -> np.ndarray:
        limits = {"min_points_per_centroid": 1, "max_points_per_centroid": 10**6}
        model = faiss.Kmeans(shape.dim, shape.size, niter=KMEANS_ITERATIONS, **limits)
        model.train(frames, init_centroids=start)
        return model.centroids

    def by_sklearn(some: list[Speaker]) -> list[np.ndarray]:
        fixed = {"n_init": 1, "max_iter": KMEANS_ITERATIONS, "tol": 0}
        with blas.limit(limits=1):  # Its threads call BLAS, and crawl if that has threads too.
            return [KMeans(shape.size, init=c, **fixed).fit(x).cluster_centers_ for x, c in some]

    blas = ThreadpoolController().select(user_api="blas")
    peers = {"faiss": lambda some: [by_faiss(*each) for each in some], "scikit-learn": by_sklearn}
    ours, books = timed(by_us)
    peer, theirs, codes = fastest(peers, speakers[:8], speakers)
    other = Codebooks(torch.from_numpy(np.stack(codes)), books.weights, books.origin)
    agree("k-means", *(speech.accumulate(b.form()).totals.sum() for b in (books, other)), 0.005)
    return Result("k-means", str(shape), ours, peer, theirs)


def _em(speech: Labelled, shape: Shape) -> Result:
    centres, speakers = _start(speech, shape.size)
    weights, stage = torch.full(centres.shape[:2], 1 / shape.size), EM(floor=1e-4)

    def by_us(iterations: int = EM_ITERATIONS) -> Mixtures:
        start = Mixtures(weights, centres, speech.spread.expand_as(centres), speech.origin)
        training = Training(speech, model=deepcopy(start))
        for index in range(iterations):
            stage.step(training, 1 + index)
        return training.current(Mixtures)

    def by_sklearn(
        frames: np.ndarray, start: np.ndarray, iterations: int = EM_ITERATIONS
    ) -> GaussianMixture:
        return GaussianMixture(
            shape.size,
            covariance_type="diag",
            tol=0,
            reg_covar=1e-3,
            max_iter=iterations,
            weights_init=np.full(shape.size, 1 / shape.size),
            means_init=start,
            precisions_init=np.ones_like(start) / frames.var(0),
        ).fit(frames)

    peers = {"scikit-learn": lambda some: [by_sklearn(*each) for each in some]}
    ours, _ = timed(by_us)
    peer, theirs, _ = fastest(peers, speakers[:2], speakers)
    # Later iterations depend on how each library floors a collapsing component.
    likelihoods = (speech.accumulate(by_us(1).form()).totals / speech.by_speaker.lengths)[:10]
    agree(
        "EM",
        likelihoods.mean(),
        np.mean([by_sklearn(*s, 1).score(s[0]) for s in speakers[:10]]),
        0.02,
    )
    return Result("EM", str(shape), ours, peer, theirs)
