"""EM and MMD against a slow, literal float64 transcription of the paper, errata mended."""

import math

import pytest
import torch
from support import assert_close, random_speech

from spkid_torch.gmm import mmd
from spkid_torch.gmm.em import EM
from spkid_torch.gmm.mmd import MMD
from spkid_torch.models.recipe import run
from spkid_torch.models.stage import Training
from spkid_torch.vq.lbg import LBG

FLOOR = 1e-4
PAPER = {"segment": None, "update": "all", "own_weight": "speakers", "smoothing": 0, "floor": FLOOR}


def fitted(device, speakers=4, iterations=3, floor=FLOOR):
    training = Training(random_speech(speakers, dim=3, frames=(30, 70), device=device))
    run([LBG(2), EM(iterations, floor)], training)
    return training


def parameters(model):
    return [each.cpu().double() for each in (model.weights, model.means, model.variances)]


def utterances(speech):
    return [
        (o.cpu().double(), int(v))
        for o, v in zip(speech.frames.unpack(), speech.labels, strict=True)
    ]


def densities(o, model, v):
    """Equation 3 times the weights, `(T, K)`."""
    c, mu, sigma = (each[v] for each in model)
    exponent = -0.5 * ((o[:, None] - mu) ** 2 / sigma).sum(-1)
    return c * exponent.exp() / ((2 * math.pi) ** (o.shape[1] / 2) * sigma.prod(-1).sqrt())


def log_p(o, model, v):
    """Equation 2."""
    return densities(o, model, v).sum(1).log().sum()


def gamma(o, model, v):
    """Equation 9."""
    return densities(o, model, v) / densities(o, model, v).sum(1, keepdim=True)


def distance(speech, model, eta):
    """Equations 4 and 6."""
    total, speakers = 0, len(model[0])
    for o, v in utterances(speech):
        others = torch.stack([eta * log_p(o, model, m) for m in range(speakers) if m != v])
        total += (log_p(o, model, v) - (others.logsumexp(0) - math.log(speakers - 1)) / eta) / len(
            o
        )
    return total


def similarity(o, theta, model, stage):
    """Π for each competitor of speaker θ's utterance, chosen by Equation 11 or 12."""
    logs = {m: log_p(o, model, m) for m in range(len(model[0])) if m != theta}
    if stage.rule == "top":
        logs = dict([max(logs.items(), key=lambda item: item[1])])
    if stage.rule == "threshold":
        logs = {m: p for m, p in logs.items() if p - log_p(o, model, theta) > stage.threshold}
    return {m: 1 / sum((stage.eta * (q - p)).exp() for q in logs.values()) for m, p in logs.items()}


def reestimated(weighted, model, v):
    """Equations 10a to 10c for utterances with signed weights. With equal ones it is EM."""
    terms = [(weight * gamma(o, model, v), o) for weight, o in weighted]
    counts = sum(g.sum(0) for g, _ in terms)
    means = sum(g.T @ o for g, o in terms) / counts[:, None]
    scatter = sum((g[..., None] * (o[:, None] - means) ** 2).sum(0) for g, o in terms)
    return counts / counts.sum(), means, scatter / counts[:, None]


def assert_models_close(model, speakers):
    for actual, expected in zip(parameters(model), zip(*speakers, strict=True), strict=True):
        assert_close(actual, torch.stack(expected), 1e-3)


def test_scores_are_equation_2(device):
    training = fitted(device)
    model, clips = parameters(training.model), utterances(training.speech)
    expected = [[log_p(o, model, v) / len(o) for v in range(4)] for o, _ in clips]
    assert_close(training.model(training.speech.frames), expected)


def test_an_em_iteration(device):
    training = fitted(device, iterations=0)
    model, clips = parameters(training.model), utterances(training.speech)
    expected = [reestimated([(1, o) for o, own in clips if own == v], model, v) for v in range(4)]
    EM(floor=FLOOR).step(training, 1)
    assert_models_close(training.model, expected)


def test_the_likelihood_never_falls(device):
    training = fitted(device, iterations=0)
    curve = torch.stack([EM().step(training, index)["likelihood"] for index in range(1, 12)])
    assert curve.diff().min() > -1e-5
    assert curve[-1] > curve[0]


@pytest.mark.parametrize(
    "settings",
    [{"rule": "top"}, {"rule": "threshold", "threshold": -30.0, "eta": 1.0}, {"eta": 0.05}],
)
def test_equation_10(device, settings):
    training, stage = fitted(device), MMD(**PAPER, **settings)
    model, clips = parameters(training.model), utterances(training.speech)
    shares = [similarity(o, theta, model, stage) for o, theta in clips]
    assert any(shares)
    assert stage.rule != "threshold" or not all(shares)
    expected = []
    for v in range(4):  # M is 4, and each speaker's C is 3.
        signs = [
            4 if own == v else -pi.get(v, 0) for (_, own), pi in zip(clips, shares, strict=True)
        ]
        weighted = [(sign / 3, o) for sign, (o, _) in zip(signs, clips, strict=True)]
        expected.append(reestimated(weighted, model, v))
    report = stage.step(training, 0)
    assert_models_close(training.model, expected)
    assert_close(report["distance"], distance(training.speech, model, stage.eta))


def test_the_gradient_agrees_with_autograd(device, monkeypatch):
    training, seen = fitted(device), []
    weights, means, variances = parameters(training.model)
    free = [each.requires_grad_() for each in (weights.log(), means, variances.log())]
    distance(training.speech, (free[0].softmax(1), free[1], free[2].exp()), 0.05).backward()
    ascend = mmd.ascend
    monkeypatch.setattr(mmd, "ascend", lambda *given: seen.append(given[1]) or ascend(*given))
    MMD(eta=0.05, segment=None, update="gradient", rate=0.03, floor=FLOOR).step(training, 0)
    for slope, parameter in zip(seen[0], free, strict=True):
        assert_close(slope, parameter.grad)
    step = 0.03 / 3 * variances * free[1].grad  # Equation 7.
    assert_close(training.model.means - means.detach().to(device), step, 1e-5)


@pytest.mark.parametrize("settings", [{}, {"update": "gradient"}, {**PAPER, "rule": "top"}])
def test_mmd_raises_the_distance(device, settings):
    training, stage = fitted(device, speakers=16), MMD(**settings)
    curve = [stage.step(training, index)["distance"] for index in range(4)]
    assert curve[-1] > curve[0]


def test_eta_matters_by_default():
    one, other = (run([MMD(eta=eta)], fitted("cpu", 8)).means for eta in (0.001, 0.1))
    assert (one - other).abs().max() > 0.01


@pytest.mark.parametrize("speakers", [2, 5])
@pytest.mark.parametrize(
    "settings",
    [PAPER, {**PAPER, "own_weight": 1.001}, {"update": "gradient", "rate": 5.0}],
)
def test_no_push_makes_a_weight_or_variance_negative(speakers, settings):
    model = run([MMD(iterations=10, **settings)], fitted("cpu", speakers))
    assert model.weights.min() > 0
    assert model.variances.min() > 0
    assert all(each.isfinite().all() for each in model.buffers())
    assert_close(model.weights.sum(1), torch.ones(speakers))


@pytest.mark.parametrize("most", [8, 32])
def test_a_shortlist_changes_little(device, most):
    outcomes = []
    for shortlist in None, most:
        training, stage = fitted(device, speakers=30), MMD(competitors=3, shortlist=shortlist)
        start = training.model.means.clone()
        curve = [stage.step(training, i)["distance"] for i in range(3)]
        assert bool(training.memory) == bool(shortlist)
        outcomes.append((training.model.means - start, torch.stack(curve)))
    (moves, curve), (listed_moves, listed_curve) = outcomes
    assert (listed_moves - moves).norm() < 0.05 * moves.norm()
    assert_close(listed_curve, curve, 0.02)
