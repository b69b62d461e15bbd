"""GVQ and MMD against NumPy versions that take a group or an utterance at a time."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch

from experiments.benchmark.race import Result, agree, fastest
from experiments.benchmark.speech import Corpus, Shape
from experiments.timing import timed
from spkid_torch.gmm.em import EM
from spkid_torch.gmm.mmd import MMD
from spkid_torch.gmm.model import Mixtures
from spkid_torch.models.base import SpeakerModel
from spkid_torch.models.labelled import Labelled
from spkid_torch.models.recipe import run
from spkid_torch.models.stage import Stage, Training
from spkid_torch.vq.gvq import GVQ
from spkid_torch.vq.lbg import LBG
from spkid_torch.vq.model import Codebooks

_MOST_MMD_SPEAKERS = 700  # An iteration scores every speaker's speech against every speaker.


def numpy_gvq(books: Codebooks, speech: Labelled, stage: GVQ, groups: int) -> Codebooks:
    """The codes' norms are kept up to date, so that a group costs one matrix product."""
    codes = (books.codes - books.origin).transpose(0, 1).contiguous().numpy()
    norms, flat = (codes**2).sum(2), codes.reshape(-1, codes.shape[2])
    own = [each.numpy() for each in speech.by_speaker.unpack()]
    random, origin = np.random.default_rng(0), books.origin.numpy()
    speakers = random.integers(len(own), size=groups)
    places = (
        random.random((groups, stage.group)) * speech.by_speaker.lengths.numpy()[speakers, None]
    ).astype(int)
    for step, (j, place) in enumerate(zip(speakers, places, strict=True)):
        group, alpha = own[j][place] - origin, stage.alpha * (1 - step / groups)
        distances = ((-2 * group) @ flat.T).reshape(-1, *norms.shape)
        distances += norms
        errors = distances.min(1).sum(0) + np.vdot(group, group)
        mine, errors[j] = errors[j], np.inf
        i = errors.argmin()
        confused = -stage.margin < (mine - errors[i]) / mine < stage.window
        for k, rate in [(j, alpha), (i, -alpha)] if confused else [(j, stage.epsilon * alpha)]:
            cells = distances[:, :, k].argmin(1)
            codes[cells, k] = moved = codes[cells, k] + rate * (group - codes[cells, k])
            norms[cells, k] = (moved**2).sum(1)
    return Codebooks(
        torch.from_numpy(codes).transpose(0, 1) + books.origin, books.weights, books.origin
    )


def numpy_mmd(
    model: Mixtures, speech: Labelled, stage: MMD, utterances: int | None = None
) -> Mixtures:
    """The default rule. One product scores an utterance, and its posteriors are used again."""
    speech, (speakers, size, dim) = speech.cut(stage.segment), model.means.shape
    clips = [(each - model.origin).numpy() for each in speech.frames.unpack()[:utterances]]
    weight = stage.own_weight * max(20 / (speakers - 1), 1) ** 0.3
    for _ in range(stage.iterations):
        form = model.form()
        matrix = (
            torch.cat([form.weights, form.bias[..., None]], 2).transpose(0, 1).flatten(0, 1).numpy()
        )
        moments = np.zeros((2, speakers, size, dim + 1))
        for x, label in zip(clips, speech.labels.tolist(), strict=False):
            ones = np.ones((len(x), 1), np.float32)
            shares = (np.hstack([x, x * x, ones]) @ matrix.T).reshape(len(x), size, speakers)
            best = shares.max(1, keepdims=True)
            shares -= best
            mass = np.exp(np.maximum(shares, -60, out=shares), out=shares).sum(1, keepdims=True)
            logs = (best + np.log(mass)).sum((0, 1), dtype=np.float64)
            logs[label] = -np.inf
            rivals = np.argsort(logs)[-min(stage.competitors, speakers - 1) :]
            pi, chosen = np.exp(stage.eta * (logs[rivals] - logs.max())), [label, *rivals]
            sums = (
                (shares[..., chosen] / mass[..., chosen]).T
                @ np.hstack([ones, x])
                / int(speech.clips[label])
            )
            moments[0, label] += sums[0]
            moments[1, rivals] += sums[1:] * (pi / pi.sum())[:, None, None]
        own, competing = moments
        kept = np.minimum(own[..., :1] / np.maximum(competing[..., :1], 1e-8), 1)
        earlier = np.insert((model.means - model.origin).numpy(), 0, 1, axis=2)
        net = weight * (own + stage.smoothing * own[..., :1] * earlier) - kept * competing
        means = np.where(net[..., :1] > 1e-4, net / np.maximum(net[..., :1], 1e-9), earlier)[
            ..., 1:
        ]
        model = Mixtures(
            model.weights, torch.from_numpy(means) + model.origin, model.variances, model.origin
        )
    return model


def _ours(stage: Stage, speech: Labelled, start: SpeakerModel) -> Callable[[], SpeakerModel]:
    return lambda: run([stage], Training(speech, model=deepcopy(start)))


def gvq(corpus: Corpus, shapes: list[Shape]) -> Iterator[Result]:
    for shape in shapes:
        speech = corpus.training(shape)
        books = run([LBG(shape.size, 3)], Training(speech))
        groups = int(np.clip(2e9 / (shape.speakers * shape.size * shape.dim), 256, 8192))
        stage = GVQ(pool=None)
        batch = min(stage.frames_a_step(speech) // stage.group, groups)
        groups -= groups % batch
        passes = (groups - 0.5) * stage.group / len(speech.frames.values)
        stage = replace(stage, batch=batch, passes=passes)
        peers = {"NumPy": lambda count, given=(books, speech, stage): numpy_gvq(*given, count)}
        yield Result(
            "GVQ",
            str(shape),
            timed(_ours(stage, speech, books))[0],
            *fastest(peers, groups // 16, groups)[:2],
        )


def mmd(corpus: Corpus, shapes: list[Shape]) -> Iterator[Result]:
    """The first iteration is the same arithmetic. In later ones we score only a shortlist."""
    for shape in (shape for shape in shapes if shape.speakers <= _MOST_MMD_SPEAKERS):
        speech = corpus.speech(shape, 0, 3 if shape.speakers < 100 else 1)
        if shape.speakers >= 500:  # One segment each, so that NumPy finishes.
            starts, lengths = speech.frames.offsets[:-1], speech.frames.lengths.clamp_max(100)
            speech = Labelled(speech.frames.gather(starts, lengths), speech.labels)
        model = run([LBG(shape.size, 3), EM(1)], Training(corpus.training(shape)))
        for work, stage in ("MMD, first iteration", MMD(iterations=1)), ("MMD", MMD()):
            peers = {"NumPy": lambda count, given=(model, speech, stage): numpy_mmd(*given, count)}
            ours, updated = timed(_ours(stage, speech, model))
            peer, theirs, expected = fastest(peers, 16, None)
            clips = speech.frames.slice(0, 10)
            scores = [each(clips) for each in (updated, expected)]
            if stage.iterations == 1:
                # Rough scores can swap the last competitor for the next, where they nearly tie.
                exact = _ours(replace(stage, shortlist=None), speech, model)()
                agree(work, exact(clips), scores[1], 1e-3)
                agree(work, *(each.mean(1) for each in scores), 1e-3)
            else:  # A shortlist moves distant speakers a little differently.
                agree(work, *(1 + each.argmax(1) for each in scores), 0)
                agree(work, *(each.mean(1) for each in scores), 0.01)
            yield Result(work, str(shape), ours, peer, theirs)


def to_the_end(corpus: Corpus, shapes: list[Shape]) -> Iterator[Result]:
    """Whole trainings on the corpus as it is, to show that batching costs no accuracy."""
    for name, dim, first, stage in ("GVQ", 40, [LBG()], GVQ()), ("MMD", 36, [LBG(), EM()], MMD()):
        speech, test = corpus.real(dim)
        start = run(first, Training(speech))
        by_numpy, sizes = numpy_mmd, (8, None)
        if isinstance(stage, GVQ):
            by_numpy = numpy_gvq
            sizes = (500, int(stage.passes * len(speech.frames.values) / stage.group))
        peers = {"NumPy": lambda count, f=by_numpy, given=(start, speech, stage): f(*given, count)}
        ours, model = timed(_ours(stage, speech, start))
        peer, theirs, other = fastest(peers, *sizes)
        accuracies = [
            (m(test.frames).argmax(1) == test.labels).float().mean() for m in (model, other)
        ]
        shape = "{}; accuracy {:.1%} against {:.1%}".format(
            Shape(speech.speakers, 16, dim), *accuracies
        )
        yield Result(f"{name}, a whole training", shape, ours, peer, theirs)
