"""The metrics against scikit-learn's and SciPy's."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.optimize import brentq
from scipy.stats import binomtest
from sklearn.metrics import roc_curve, top_k_accuracy_score

from spkid_torch.calibration import Calibrator, Empirical, Fitted, Roster
from spkid_torch.errors import SettingError
from spkid_torch.evaluation import metrics, trials
from spkid_torch.evaluation.scored import Scored, UniqueClips


def evaluate(scores, labels, strangers=None, threshold=None, rate=0.05):
    model = SimpleNamespace(normalised=lambda scores: scores, normalisation="none")

    def clips(scores, speakers):
        return UniqueClips(Scored(scores, None, None, None), speakers, speakers, speakers, [])

    unknown = None if strangers is None else clips(strangers, [""] * len(strangers))
    names = list(range(scores.shape[1]))
    own, bars = clips(scores, labels.tolist()), [threshold, threshold]
    return trials.evaluate(model, names, own, unknown, threshold, rate, bars)


def scored(seed):
    generator, labels = torch.Generator().manual_seed(seed), torch.arange(300) % 20
    targets = torch.nn.functional.one_hot(labels).bool()
    return torch.randn(300, 20, generator=generator) + 2 * targets, labels, targets


@pytest.mark.parametrize("decimals", [6, 0])
def test_eer_and_min_dcf(decimals):
    scores, labels, targets = scored(decimals)
    scores = scores.round(decimals=decimals)
    accepts, hits, _ = roc_curve(targets.flatten(), scores.flatten())
    figures = evaluate(scores, labels).figures
    assert figures["eer"] == pytest.approx(
        brentq(lambda x: 1 - x - np.interp(x, accepts, hits), 0, 1)
    )
    assert figures["min_dcf"] == pytest.approx((0.01 * (1 - hits) + 0.99 * accepts).min() / 0.01)


@pytest.mark.parametrize(("targets", "expected"), [([2.0, 3.0], 0), ([-2.0], 1), ([0.0], 0.5)])
def test_eer_at_the_extremes(targets, expected):
    assert metrics.DetCurve.of(torch.tensor(targets), torch.zeros(3)).equal_error_rate() == expected


def test_top_k_and_cmc():
    scores, labels, _ = scored(1)
    evaluation = evaluate(scores, labels)
    expected = [top_k_accuracy_score(labels, scores, k=k) for k in range(1, 20)]
    assert evaluation.cumulative_match.tolist() == pytest.approx([*expected, 1])
    assert evaluation.figures["accuracy"] == pytest.approx(expected[0])
    assert evaluation.figures["top5"] == pytest.approx(expected[4])


@pytest.mark.parametrize(("right", "total"), [(0, 5), (5, 5), (331, 336)])
def test_the_interval(right, total):
    expected = binomtest(right, total).proportion_ci(method="wilson")
    assert metrics.wilson_interval(right, total) == pytest.approx(tuple(expected), abs=1e-6)


def test_open_set_rates():
    scores = torch.tensor([[5.0, 0], [0, 4], [1, 0], [3.5, 0]])
    strangers = torch.tensor([[4.0, 0], [0, 3], [0, 0], [1, 0]])
    figures = evaluate(scores, torch.zeros(4).long(), strangers, 2.0, 0.25).figures
    keys = (
        "named_right",
        "named_wrong",
        "rejected",
        "strangers_accepted",
        "named_right_at_false_accept",
    )
    assert [figures[key] for key in keys] == [0.5, 0.25, 0.25, 0.5, 0.5]


@pytest.mark.parametrize("clips", [19, 100, 5000])
def test_a_calibration_holds_for_new_strangers(clips):
    torch.manual_seed(0)
    roster, rates = Roster.plain(3), []
    for _ in range(200):
        fitted, new = (
            Empirical.fit(
                Calibrator(), Roster.plain(3), torch.randn(clips, 3), torch.ones(clips), [], 0.05
            ),
            torch.randn(1000, 3),
        )
        best, single = (fitted.typical(roster, 0.05, among) for among in (3, 1))
        rates.append([(new.amax(1) > best).float().mean(), (new > single).float().mean()])
    assert np.mean(rates, 0) == pytest.approx([0.05, 0.05], abs=0.016)
    with pytest.raises(SettingError, match="needs 9999 strangers"):
        fitted.typical(roster, 0.0001, 3)


@pytest.mark.parametrize("among", [1, 3])
def test_a_calibration_keeps_its_rate_on_clips_of_every_length(among):
    random, roster = torch.Generator().manual_seed(0), Roster.plain(3)
    scores = 0.3 + 0.02 * torch.randn(199, 3, generator=random)
    seconds = 0.5 + 7 * torch.rand(199, generator=random)
    fitted = Empirical.fit(Fitted.shipped("campplus"), roster, scores, seconds, [], 0.05)
    passed = scores > fitted.thresholds(roster, seconds, 0.05, among) + 1e-6
    judged = passed if among == 1 else passed.gather(1, scores.argmax(1, True))
    assert set(judged.sum(0).tolist()) == {9}
