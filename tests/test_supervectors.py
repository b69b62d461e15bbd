"""The supervector model and its two stages, on random frames."""

import math
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path

import pytest
import torch
import yaml

from spkid_torch import kernels
from spkid_torch.algorithms.background import Background
from spkid_torch.algorithms.labelled import Labelled
from spkid_torch.algorithms.map import MAP
from spkid_torch.algorithms.stage import Training, run
from spkid_torch.errors import SettingError
from spkid_torch.features import MFCC, FeatureSettings
from spkid_torch.frames import Frames
from spkid_torch.models import KINDS
from spkid_torch.models.cohort import Strangers
from spkid_torch.models.directions import packed, unpacked

CONF = Path(__file__).parents[1] / "conf"
DIM, PHONES = 24, 6
STAGES = Background(size=8), MAP(nuisances=4)


@pytest.fixture(autouse=True)
def _without_compiling():
    with kernels.use("torch"):
        yield


def voices(first, count, clips=3, take=0, room=0.0):
    """Speakers who each say the same phones in their own way. `room` shifts them all alike."""
    phones, shift = torch.randn(2, PHONES, DIM, generator=torch.Generator().manual_seed(0))
    utterances = []
    for speaker in range(first, first + count):
        generator = torch.Generator().manual_seed(1 + speaker)
        own = 3 * phones + room * shift + 0.4 * torch.randn(PHONES, DIM, generator=generator)
        generator.manual_seed(10_000 * (1 + take) + speaker)
        for clip in range(clips):
            said = torch.randint(PHONES, (150 + 20 * clip,), generator=generator)
            utterances.append(own[said] + torch.randn(len(said), DIM, generator=generator))
    return Frames.pack(utterances), torch.arange(count).repeat_interleave(clips)


def train(frames, labels, start=None):
    with kernels.use("torch"):
        return run(STAGES, Training(Labelled(frames, labels), start=start))


@pytest.fixture(scope="module")
def trained():
    return train(*voices(0, 40))


@pytest.fixture(scope="module")
def background(trained):
    return trained.emptied()


def same(first, second):
    theirs = second.state_dict()
    return all(tensor.equal(theirs[name]) for name, tensor in first.state_dict().items())


def literal_scores(model, enrolment, labels, tests):
    """The method as the docs state it, a vector at a time in float64."""
    widths = model.columns.sum(1).tolist()

    def supervector(clips):
        parts = []
        for stream, columns in enumerate(model.columns):
            removal, weights = model.removal[stream].double(), model.weights[stream].double()
            means = model.means.double().split(widths, 1)[stream]
            sigmas = model.variances.double().sqrt().split(widths, 1)[stream]
            x = torch.cat([(c.double() - removal * c.double().mean(0))[:, columns] for c in clips])
            densities = torch.distributions.Normal(means, sigmas).log_prob(x[:, None]).sum(2)
            shares = (densities + weights.log()).softmax(1)
            relevance = model.relevance.double()
            adapted = (shares.T @ x + relevance * means) / (shares.sum(0)[:, None] + relevance)
            offsets = weights.sqrt()[:, None] * (adapted - means) / sigmas
            roots = offsets.sign() * offsets.abs().sqrt()
            parts.append(roots / roots.norm() / math.sqrt(len(widths)))
        return torch.cat(parts, 1).flatten(), sum(map(len, clips))

    def project(vector, frames):
        vector = vector - model.centre
        centred = vector = vector - sum(u * (u @ vector) / (u @ u) for u in model.rooms.double())
        for nuisance, damping in zip(model.nuisances.double(), model.damping, strict=True):
            vector = vector - damping * nuisance * (nuisance @ centred) / (nuisance @ nuisance)
        return vector / vector.norm() / (min(max(frames, 100), 6000) / 300) ** 0.22

    def standard(cosine, vector, cohort):
        cosines = torch.stack([vector @ other for other in cohort])
        mean = cosines.sum() / (len(cohort) + 4)
        variance = ((cosines - mean).square().sum() + 4 * 0.03**2) / (len(cohort) + 4)
        return (cosine - mean) / variance.sqrt()

    directions = unpacked(model.cohort, len(model.centre)).double()
    cohort = list(map(project, directions, model.cohort_frames.tolist()))
    clips = [project(*supervector([clip])) for clip in tests.unpack()]
    scores = torch.empty(len(tests), model.speakers, dtype=torch.float64)
    for speaker in range(model.speakers):
        theirs = enrolment.select((labels == speaker).nonzero()[:, 0])
        voice = project(*supervector(theirs.unpack()))
        others = [v for v, owner in zip(cohort, model.owners, strict=True) if owner != speaker]
        for row, clip in enumerate(clips):
            cosine = clip @ voice
            both = standard(cosine, clip, cohort) + standard(cosine, voice, others)
            scores[row, speaker] = both / 2
    return scores


def test_scores_are_the_literal_ones(background, device):
    enrolment, labels = voices(100, 4)
    start = background.changed(rooms=background.nuisances[:2])
    model, (tests, _) = train(enrolment, labels, start), voices(102, 3, clips=2, take=1)
    expected = literal_scores(model, enrolment, labels, tests)
    scores = model.to(device)(tests.to(device)).cpu()
    torch.testing.assert_close(scores.double(), expected, atol=2e-3, rtol=0)


@pytest.mark.parametrize("speakers", [2, 5, 12])
@pytest.mark.parametrize("way", ["alone", "from a start", "enrolled"])
def test_identifies(background, speakers, way, device):
    frames, labels = (each.to(device) for each in voices(100, speakers))
    start = background.changed().to(device)
    if way == "enrolled":
        model = start.enrolled(frames, labels)
    else:
        model = train(frames, labels, start if way == "from a start" else None)
    tests, _ = voices(100, speakers, take=1)
    assert (model(tests.to(device)).argmax(1) == labels).float().mean() >= 0.9


def test_a_batch_equals_its_clips(trained):
    tests, _ = voices(0, 45, take=1)  # More than a block.
    alone = torch.cat([trained(tests.slice(at, at + 1)) for at in (0, 77, 134)])
    torch.testing.assert_close(trained(tests)[[0, 77, 134]], alone, atol=2e-3, rtol=0)


def test_constant_frames_score_finitely(trained):
    frames = Frames.pack([torch.zeros(50, DIM), torch.full((1, DIM), 1e3), torch.ones(50, DIM)])
    assert trained(frames).isfinite().all()
    assert train(frames, torch.arange(3))(frames).isfinite().all()
    assert train(frames.slice(0, 1), torch.arange(1))(frames).isfinite().all()


def test_enrolling_twice_equals_once(background):
    frames, labels = voices(100, 3)
    first, second = torch.tensor([3, 0]), torch.tensor([8, 1, 4, 7, 2, 6, 5])
    twice = background.enrolled(frames.select(first), labels[first])
    twice = twice.enrolled(frames.select(second), labels[second])
    once = background.enrolled(frames, labels)
    torch.testing.assert_close(twice(frames), once(frames), atol=2e-3, rtol=0)
    assert same(twice.emptied(), background)


def test_enrolling_leaves_the_others_scores(trained):
    frames, labels = voices(100, 1)
    more = trained.enrolled(frames, labels + trained.speakers)
    torch.testing.assert_close(more(frames)[:, :-1], trained(frames), atol=1e-4, rtol=0)


@pytest.mark.parametrize("labels", [[0, 2, 2], [-1, 0, 0], [0, 0]])
def test_refuses_bad_labels(background, labels):
    with pytest.raises(SettingError, match="label"):
        background.enrolled(voices(100, 1)[0], torch.tensor(labels))


def test_removal_leaves_nothing_of_the_speaker(trained):
    model = trained.without(7)
    assert model.owners.tolist() == list(range(39))
    for name in "counts", "sums", "cohort":
        own, left = trained.get_buffer(name)[7].flatten(), model.get_buffer(name).flatten(1)
        assert len(left) == 39
        assert not (left == own).all(1).any()
    assert model(voices(8, 1, take=1)[0]).argmax(1).tolist() == [7, 7, 7]


@pytest.mark.parametrize("speakers", [1, 5, 30])
def test_threshold_keeps_most_strangers_out(background, speakers):
    model = background.enrolled(*voices(100, speakers))
    threshold = model.threshold(0.05, speakers)
    strangers, own = voices(200, 200, clips=1), voices(100, speakers, take=1)
    assert (model(strangers[0]).amax(1) > threshold).float().mean() < 0.15
    assert (model(own[0]).amax(1) > threshold).float().mean() > 0.8


def test_threshold_follows_a_room_that_the_enrolled_share(background):
    model = background.enrolled(*voices(100, 30, room=0.4))
    best = model(voices(200, 200, clips=1, room=0.4)[0]).amax(1)
    assert background.threshold(0.05, 30) < best.median() < model.threshold(0.05, 30)


def test_threshold_rises_with_caution_and_with_speakers():
    strangers = Strangers(0.0, 0.5, 1.2)
    by_rate = [strangers.threshold(rate, 1) for rate in (0.999, 0.5, 0.05, 1e-12)]
    by_count = [strangers.threshold(0.05, among) for among in (1, 5, 5000)]
    assert by_rate == sorted(set(by_rate))
    assert by_count == sorted(set(by_count))


def test_signs_of_a_room_raise_the_threshold_most_for_a_lone_speaker():
    def rise(in_rooms, pauses, speakers=1):
        signs = torch.full((speakers,), in_rooms), torch.full((speakers,), pauses)
        return Strangers(0.0, 0.0, 1.0).beside(*signs).usual

    assert rise(0.05, -0.1) == 0
    assert 0 < rise(0.2, 0.0, speakers=5) < rise(0.2, 0.0) < rise(1.0, 1.0) <= 2.5
    assert rise(0.0, 0.03) > 0


def test_a_tiny_cohort_gives_no_threshold(background):
    assert train(*voices(0, 2)).threshold(0.05, 2) is None
    assert train(*voices(100, 2), background).threshold(0.05, 2) is not None


@pytest.mark.parametrize("with_start", [False, True])
def test_training_resumes_exactly_from_tensors(background, with_start):
    frames, labels = voices(100, 4)
    start = background if with_start else None
    before = deepcopy(background)
    speech, model = Labelled(frames, labels), None
    for stage in STAGES:
        for index in range(stage.steps(speech)):
            training = Training(speech, start=start, model=model)
            stage.step(training, index)
            model = KINDS[training.model.kind](**training.model.state_dict())
    assert same(model, train(frames, labels, start))
    assert same(background, before)


def test_a_start_of_another_shape_is_not_used(background):
    speech = Labelled(*voices(100, 3))
    assert len(run([Background(size=4), MAP()], Training(speech, start=background)).cohort) == 3
    assert len(run(STAGES, Training(speech, start=background)).cohort) == 43


@pytest.mark.parametrize("changes", [{"cepstra": [1.0]}, {"deltas": 0.5}, {"removal": [0, 1, 2]}])
def test_refuses_bad_streams(changes):
    with pytest.raises(SettingError, match="one for each stream"):
        Background(**changes)


def test_packing_keeps_directions():
    vectors = torch.randn(3, 1001, generator=torch.Generator().manual_seed(0))
    assert torch.cosine_similarity(unpacked(packed(vectors), 1001), vectors).min() > 0.99


def test_the_config_holds_the_defaults():
    recipe = yaml.safe_load((CONF / "model/supervector.yaml").read_text())["model"]
    for kind in Background, MAP:
        assert kind(**{name: recipe[name] for name in asdict(kind())}) == kind()


@pytest.mark.parametrize("rate", [8000, 16000])
def test_features_hold_the_energy_but_not_the_level(rate):
    values = yaml.safe_load((CONF / "features/supervector.yaml").read_text())
    mfcc = MFCC(FeatureSettings(**{**values, "sample_rate": rate}))
    noise = torch.randn(rate, generator=torch.Generator().manual_seed(0))
    swelling = noise * torch.linspace(0.05, 0.2, rate)
    loud, quiet = mfcc([swelling, swelling / 2]).unpack()
    torch.testing.assert_close(loud, quiet, atol=1e-3, rtol=0)
    assert loud.shape[1] == values["dim"]
    assert loud[0, 0] < 0 < loud[-1, 0]
