"""Test clips against all speakers: exhaustively, and with pruning."""

from collections.abc import Callable, Iterator
from functools import cache, partial

import faiss
import numpy as np
import torch
from sklearn.mixture import GaussianMixture

from experiments.benchmark.race import Result, agree, fastest
from experiments.benchmark.speech import Corpus, Shape
from experiments.timing import timed
from spkid_torch import Frames
from spkid_torch.gmm.em import EM
from spkid_torch.gmm.model import Mixtures
from spkid_torch.models.frame_model import FrameModel
from spkid_torch.models.pruning import pruned_scores
from spkid_torch.models.recipe import run
from spkid_torch.models.stage import Training
from spkid_torch.vq.lbg import LBG
from spkid_torch.vq.model import Codebooks

_WORK = 4e10  # Multiply-adds, about, for each shape.
_FEWEST_CLIPS = 12


@cache
def product_rate() -> float:
    """FLOP/s of a large float32 matrix product, in the faster of torch and NumPy."""
    matrix = torch.randn(2048, 2048)
    return 2 * 2048**3 / min(timed(lambda m=m: m @ m)[0] for m in (matrix, matrix.numpy()))


def clip_means(frames: Frames, scores: np.ndarray | torch.Tensor) -> torch.Tensor:
    """From `(frames, speakers)`."""
    return torch.segment_reduce(torch.as_tensor(scores), "mean", lengths=frames.lengths)


def by_cdist(frames: Frames, codes: torch.Tensor, span: int) -> torch.Tensor:
    blocks = codes.split(max(1, 2048 // codes.shape[1]))
    nearest = [
        torch.cat(
            [torch.cdist(x, b.flatten(0, 1)).unflatten(1, b.shape[:2]).amin(2) for b in blocks], 1
        )
        for x in frames.values.split(span)
    ]
    return -clip_means(frames, torch.cat(nearest).square_())


def by_faiss(frames: Frames, codes: torch.Tensor) -> torch.Tensor:
    nearest = [faiss.knn(frames.values.numpy(), book, 1)[0] for book in codes.numpy()]
    return -clip_means(frames, np.concatenate(nearest, 1))


def as_sklearn(model: Mixtures) -> list[GaussianMixture]:
    mixtures = [GaussianMixture(model.means.shape[1], covariance_type="diag") for _ in model.means]
    for k, each in enumerate(mixtures):
        each.weights_, each.means_ = model.weights[k].numpy(), model.means[k].numpy()
        each.precisions_cholesky_ = model.variances[k].rsqrt().numpy()
    return mixtures


def by_sklearn(frames: Frames, mixtures: list[GaussianMixture]) -> torch.Tensor:
    return clip_means(
        frames, np.stack([m.score_samples(frames.values.numpy()) for m in mixtures], 1)
    )


def vq(corpus: Corpus, shapes: list[Shape]) -> Iterator[Result]:
    for shape in shapes:
        books = run([LBG(shape.size, 3)], Training(corpus.training(shape)))
        assert isinstance(books, Codebooks)
        frames = _test_frames(corpus, shape)
        peers = {
            f"torch.cdist by {n}": partial(by_cdist, frames, span=n) for n in (128, 1024, 8192)
        }
        yield from _race(
            "VQ", shape, books, frames, peers | {"faiss": partial(by_faiss, frames)}, books.codes
        )


def gmm(corpus: Corpus, shapes: list[Shape]) -> Iterator[Result]:
    for shape in shapes:
        model = run([LBG(shape.size, 3), EM(1)], Training(corpus.training(shape)))
        assert isinstance(model, Mixtures)
        frames = _test_frames(corpus, shape)
        yield from _race(
            "GMM",
            shape,
            model,
            frames,
            {"scikit-learn": partial(by_sklearn, frames)},
            as_sklearn(model),
        )


def _test_frames(corpus: Corpus, shape: Shape) -> Frames:
    frames = corpus.real(shape.dim)[1].frames
    clips = _WORK / (shape.speakers * shape.size * shape.dim) / float(frames.lengths.float().mean())
    return frames.slice(0, max(int(clips), _FEWEST_CLIPS))


def _race(
    kind: str,
    shape: Shape,
    model: FrameModel,
    frames: Frames,
    peers: dict[str, Callable[..., torch.Tensor]],
    speakers: torch.Tensor | list[GaussianMixture],
) -> Iterator[Result]:
    ours, scores = timed(lambda: model(frames))
    peer, theirs, expected = fastest(
        peers, speakers[: 8 if kind == "GMM" else 2048 // shape.size], speakers
    )
    agree(f"{kind} scoring", scores, expected, 1e-3)
    rate = 2 * len(frames.values) * model.form().weights.numel() / ours
    yield Result(f"{kind} scoring", str(shape), ours, peer, theirs, f"{rate / product_rate():.2f}")
    if shape.speakers >= 500:
        ours, pruned = timed(lambda: pruned_scores(frames, model.derived(model.form), 5))
        agree("pruning", pruned.amax(1), expected.amax(1), 1e-3)
        yield Result(f"{kind} identification, pruned", str(shape), ours, peer, theirs)
