"""Each algorithm against a slow, literal float64 transcription of the paper."""

import numpy as np
import pytest
import torch
from support import assert_close, random_speech

from spkid_torch.errors import SettingError
from spkid_torch.frames import Frames
from spkid_torch.models.labelled import Labelled
from spkid_torch.models.recipe import run
from spkid_torch.models.stage import Training
from spkid_torch.vq import gvq, lbg
from spkid_torch.vq.hwd import HWD
from spkid_torch.vq.model import Codebooks
from spkid_torch.vq.pndm import PNDM


def doubles(tensor):
    return tensor.cpu().double().numpy().copy()


def by_speaker(speech):
    return [doubles(frames) for frames in speech.by_speaker.unpack()]


def distances(x, codes, weights):
    """Equations 2 and 7, to each code."""
    return (weights * (x - codes) ** 2).sum(-1)


def error(frames, codes, weights):
    """Equation 1."""
    return np.mean([distances(x, codes, weights).min() for x in frames])


def cells(frames, codes, weights=1.0):
    nearest = np.array([distances(x, codes, weights).argmin() for x in frames])
    return [frames[nearest == j] for j in range(len(codes))]


def literal_lbg(frames, size, iterations, tolerance):
    codes = frames.mean(0, keepdims=True)
    while len(codes) < size:
        parts = cells(frames, codes)
        worst = np.argsort([-len(part) * part.var(0).sum() for part in parts])[: size - len(codes)]
        shifts = lbg.SPLIT * np.array([parts[j].std(0) for j in worst])
        halves = codes[worst] + shifts
        codes[worst] -= shifts
        codes, last = np.concatenate([codes, halves]), np.inf
        for _ in range(iterations):
            distortion = error(frames, codes, 1.0)
            codes = np.array([part.mean(0) for part in cells(frames, codes)])
            if last - distortion < tolerance * distortion:
                break
            last = distortion
    return codes


def literal_pndm(frames, codes, weights):
    """Equations 3 and 6."""
    variances = np.array([part.var(0) for part in cells(frames, codes, weights)])
    return variances.prod(1, keepdims=True) ** (1 / codes.shape[1]) / variances


def literal_gvq(codes, weights, j, group, alpha, window, epsilon):
    """Steps 3 to 5, with step 5's erratum mended. Gives whether step 4 was taken."""
    errors = [error(group, codes[k], weights[k]) for k in range(len(codes))]
    i = np.argmin(errors)
    confused = i != j and (errors[j] - errors[i]) / errors[j] < window
    own, rival = ([distances(x, codes[k], weights[k]).argmin() for x in group] for k in (j, i))
    for x, m, n in zip(group, own, rival, strict=True):
        if confused:
            codes[j, m] = (1 - alpha) * codes[j, m] + alpha * x
            codes[i, n] = (1 + alpha) * codes[i, n] - alpha * x
        else:
            codes[j, m] += epsilon * alpha * (x - codes[j, m])
    return confused


DISTANCES = {"plain": [], "hwd": [HWD(c=0.7, ramps=1)], "pndm": [PNDM(shrinkage=0)]}


@pytest.mark.parametrize("size", [1, 4, 6])
def test_lbg(device, size):
    speech = random_speech(device=device)
    books = run([lbg.LBG(size, 20, 0.01)], Training(speech))
    assert_close(
        books.codes, np.array([literal_lbg(f, size, 20, 0.01) for f in by_speaker(speech)])
    )


def test_empty_cells_are_repaired(device):
    speech = random_speech(device=device)
    books = run([lbg.LBG(4)], Training(speech))
    books.codes[1, 2:] = 1000
    lbg.kmeans(books, speech, 10, 0)
    assert speech.accumulate(books.form()).counts.min() > 0


@pytest.mark.parametrize("distance", DISTANCES)
def test_scores_are_minus_equation_1(device, distance):
    speech = random_speech(device=device)
    books = run([lbg.LBG(4), *DISTANCES[distance]], Training(speech))
    codes, weights = doubles(books.codes), doubles(books.weights.expand_as(books.codes))
    expected = [
        [-error(doubles(clip), *book) for book in zip(codes, weights, strict=True)]
        for clip in speech.frames.unpack()
    ]
    assert_close(books(speech.frames), expected)


def test_heuristic_weights_are_equation_8(device):
    speech = random_speech(dim=40, device=device)
    books = run([lbg.LBG(16), HWD(c="paper", ramps=1)], Training(speech))
    assert_close(books.weights, [1 + 0.903 * (i - 1) for i in range(1, 41)])
    with pytest.raises(SettingError, match="no c for S=4"):
        run([lbg.LBG(4), HWD(c="paper")], Training(speech))


def test_the_search_lifts_the_dimensions_that_tell_speakers_apart():
    generator, labels = torch.Generator().manual_seed(0), torch.arange(8).repeat_interleave(10)
    noise = torch.randn(80, 8, 8, generator=generator) * torch.tensor([4.0] + [1.0] * 7)
    noise[..., -1] += 2 * labels[:, None]
    fitted, validation = Labelled(Frames.pack(noise.unbind()), labels).hold_out(0.4, seed=0)
    training = Training(fitted, validation=validation)
    run([lbg.LBG(2), HWD(ramps=1)], training)
    assert training.choices["c"] >= 0.8


def test_pndm_before_and_after_the_codes_move(device):
    speech = random_speech(clips=6, device=device)
    books = run([lbg.LBG(4)], Training(speech))
    for _ in range(2):
        old = zip(doubles(books.codes), doubles(books.weights.expand_as(books.codes)), strict=True)
        expected = [literal_pndm(f, *book) for f, book in zip(by_speaker(speech), old, strict=True)]
        run([PNDM(shrinkage=0)], Training(speech, model=books))
        assert_close(books.weights, np.array(expected), 1e-3)
        books.codes = books.codes + 0.1


@pytest.mark.parametrize("distance", DISTANCES)
def test_gvq_at_one_group_a_step(device, distance):
    speech = random_speech(device=device)
    training = Training(speech, seed=1)
    books = run([lbg.LBG(4), *DISTANCES[distance]], training)
    codes, weights = doubles(books.codes), doubles(books.weights.expand_as(books.codes))
    stage = gvq.GVQ(0.2, "linear", 4, window=0.2, epsilon=0.1, margin=0, passes=1.5, batch=1)
    taken, steps = [], stage.steps(speech)
    for index in range(steps):
        (j,), (group,) = gvq.draw(
            speech.by_speaker, speech.everyone, 1, 4, training.generator(index)
        )
        assert all((speech.by_speaker.unpack()[j] == x).all(1).any() for x in group)
        alpha = 0.2 * (1 - index / steps)
        taken.append(literal_gvq(codes, weights, int(j), doubles(group), alpha, 0.2, 0.1))
        assert stage.step(training, index)["update_rate"] == taken[-1]
    assert 0 < sum(taken) < steps
    assert_close(books.codes, codes, 1e-3)


def test_many_groups_in_one_cell_do_not_overshoot():
    books = Codebooks(torch.zeros(1, 2, 1), torch.ones(1), torch.zeros(1))
    gvq.move(
        books, torch.zeros(500, dtype=torch.long), torch.ones(500, 1), torch.full((500,), -0.2)
    )
    assert -2 < books.codes[0, 0] < 0
    assert books.codes[0, 1] == 0


def test_a_pool_moves_only_its_members_and_in_time_everyone(device):
    training = Training(random_speech(speakers=6, device=device))
    start = run([lbg.LBG(4)], training).codes.clone()
    gvq.GVQ(pool=2, batch=32).step(training, 0)
    assert (training.model.codes != start).flatten(1).any(1).sum() == 2
    assert (run([gvq.GVQ(pool=2)], training).codes != start).flatten(1).any(1).all()


@pytest.mark.parametrize(
    ("settings", "pools"),
    [
        ({}, [70, 70, 70, 210]),
        ({"pool": 150, "early": 0.5}, [64, 64, 150, 150]),
        ({"early": 0}, [210] * 4),
        ({"pool": None}, [210] * 4),
    ],
)
def test_early_steps_take_a_smaller_pool(monkeypatch, settings, pools):
    training, seen = Training(random_speech(210, 1, frames=(16, 17))), []
    monkeypatch.setattr(gvq.GVQ, "update", lambda _, books, *rest: seen.append(books.speakers))
    run([lbg.LBG(1), gvq.GVQ(passes=1, batch=210, **settings)], training)
    assert seen == pools
