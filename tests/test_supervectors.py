"""The supervector model and its two stages, on random frames."""

import math
from copy import deepcopy
from pathlib import Path

import pytest
import torch

from spkid_torch import kernels
from spkid_torch.calibration import Fitted
from spkid_torch.embedding import MAP, UBM
from spkid_torch.embedding.directions import packed, principal, unpacked
from spkid_torch.errors import SettingError
from spkid_torch.frames import Frames
from spkid_torch.models.base import Batch
from spkid_torch.models.labelled import Labelled
from spkid_torch.models.recipe import run
from spkid_torch.models.stage import Training
from spkid_torch.parts import rebuilt
from spkid_torch.training import presets

CONF = Path(__file__).parents[1] / "conf"
DIM, PHONES = 24, 6
STAGES = UBM(size=8), MAP(nuisances=4)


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
        return run(STAGES, Training(Labelled(frames, labels), background=start))


@pytest.fixture(scope="module")
def trained():
    return train(*voices(0, 40))


@pytest.fixture(scope="module")
def background(trained):
    return trained.emptied()


def enrolled(model, frames, labels):
    names = [f"s{n}" for n in range(max(model.speakers, int(labels.max()) + 1))]
    return model.enroll([Batch(frames, labels)], names, None)[0]


def threshold_of(model, among, rate=0.05):
    return Fitted.shipped("supervector").typical(model.roster(), rate, among)


def same(first, second):
    theirs = second.state_dict()
    return all(tensor.equal(theirs[name]) for name, tensor in first.state_dict().items())


def literal_scores(model, enrolment, labels, tests):
    """The method as the docs state it, a vector at a time in float64."""
    encoder, scorer = model.encoder, model.scorer
    widths = encoder.widths

    def supervector(clips):
        parts = []
        for stream, (cepstra, deltas, cmn) in enumerate(encoder.streams):
            columns = [*range(cepstra), *range(DIM // 2, DIM // 2 + deltas)]
            weights = encoder.weights[stream].double()
            means = encoder.means.double().split(widths, 1)[stream]
            sigmas = encoder.variances.double().sqrt().split(widths, 1)[stream]
            x = torch.cat([(c.double() - cmn * c.double().mean(0))[:, columns] for c in clips])
            densities = torch.distributions.Normal(means, sigmas).log_prob(x[:, None]).sum(2)
            shares = (densities + weights.log()).softmax(1)
            relevance = encoder.relevance.double()
            adapted = (shares.T @ x + relevance * means) / (shares.sum(0)[:, None] + relevance)
            offsets = weights.sqrt()[:, None] * (adapted - means) / sigmas
            roots = offsets.sign() * offsets.abs().sqrt()
            parts.append(roots / roots.norm() / math.sqrt(len(widths)))
        return torch.cat(parts, 1).flatten(), sum(map(len, clips))

    def project(vector, frames):
        vector = vector - scorer.centre
        centred = vector = vector - sum(
            u * (u @ vector) / (u @ u) for u in scorer.channels.double()
        )
        for nuisance, damping in zip(scorer.nuisances.double(), scorer.damping, strict=True):
            vector = vector - damping * nuisance * (nuisance @ centred) / (nuisance @ nuisance)
        return vector / vector.norm() / (min(max(frames, 100), 6000) / 300) ** 0.22

    def standard(cosine, vector, cohort):
        cosines = torch.stack([vector @ other for other in cohort])
        mean = cosines.sum() / (len(cohort) + 4)
        variance = ((cosines - mean).square().sum() + 4 * 0.03**2) / (len(cohort) + 4)
        return (cosine - mean) / variance.sqrt()

    directions = unpacked(scorer.cohort, len(scorer.centre)).double()
    cohort = list(map(project, directions, scorer.lengths.tolist()))
    clips = [project(*supervector([clip])) for clip in tests.unpack()]
    scores = torch.empty(len(tests), model.speakers, dtype=torch.float64)
    for speaker in range(model.speakers):
        theirs = enrolment.select((labels == speaker).nonzero()[:, 0])
        voice = project(*supervector(theirs.unpack()))
        others = [v for v, owner in zip(cohort, scorer.owners, strict=True) if owner != speaker]
        for row, clip in enumerate(clips):
            cosine = clip @ voice
            both = standard(cosine, clip, cohort) + standard(cosine, voice, others)
            scores[row, speaker] = both / 2
    return scores


def test_scores_are_the_literal_ones(background, device):
    enrolment, labels = voices(100, 4)
    start = background.replace(
        scorer=background.scorer.replace(channels=background.scorer.nuisances[:2])
    )
    model, (tests, _) = train(enrolment, labels, start), voices(102, 3, clips=2, take=1)
    expected = literal_scores(model, enrolment, labels, tests)
    scores = model.to(device)(tests.to(device)).cpu()
    torch.testing.assert_close(scores.double(), expected, atol=2e-3, rtol=0)


@pytest.mark.parametrize("speakers", [2, 5, 12])
@pytest.mark.parametrize("way", ["alone", "from a start", "enrolled"])
def test_identifies(background, speakers, way, device):
    frames, labels = (each.to(device) for each in voices(100, speakers))
    start = deepcopy(background).to(device)
    if way == "enrolled":
        model = enrolled(start, frames, labels)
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
    twice = enrolled(background, frames.select(first), labels[first])
    twice = enrolled(twice, frames.select(second), labels[second])
    once = enrolled(background, frames, labels)
    torch.testing.assert_close(twice(frames), once(frames), atol=2e-3, rtol=0)
    assert same(twice.emptied(), background)


def test_enrolling_leaves_the_others_scores(trained):
    frames, labels = voices(100, 1)
    trained = trained.replace(scorer=trained.scorer.replace(names=[f"s{n}" for n in range(40)]))
    more = enrolled(trained, frames, labels + trained.speakers)
    torch.testing.assert_close(more(frames)[:, :-1], trained(frames), atol=1e-4, rtol=0)


def test_removal_leaves_nothing_of_the_speaker(trained):
    model = trained.remove(7)
    assert model.scorer.owners.tolist() == list(range(39))
    for name in "statistics", "scorer.cohort":
        own, left = trained.get_buffer(name)[7].flatten(), model.get_buffer(name).flatten(1)
        assert len(left) == 39
        assert not (left == own).all(1).any()
    assert model(voices(8, 1, take=1)[0]).argmax(1).tolist() == [7, 7, 7]


@pytest.mark.parametrize("speakers", [1, 5, 30])
def test_threshold_keeps_most_strangers_out(background, speakers):
    model = enrolled(background, *voices(100, speakers))
    threshold = threshold_of(model, speakers)
    strangers, own = voices(200, 200, clips=1), voices(100, speakers, take=1)
    assert (model(strangers[0]).amax(1) > threshold).float().mean() < 0.15
    assert (model(own[0]).amax(1) > threshold).float().mean() > 0.8


def test_threshold_follows_a_room_that_the_enrolled_share(background):
    model = enrolled(background, *voices(100, 30, room=0.4))
    best = model(voices(200, 200, clips=1, room=0.4)[0]).amax(1)
    assert (
        threshold_of(enrolled(background, *voices(100, 30)), 30)
        < best.median()
        < threshold_of(model, 30)
    )


def test_threshold_rises_with_caution_and_with_speakers(trained):
    by_rate = [threshold_of(trained, 1, rate) for rate in (0.999, 0.5, 0.05, 1e-12)]
    by_count = [threshold_of(trained, among) for among in (1, 5, 5000)]
    assert by_rate == sorted(set(by_rate))
    assert by_count == sorted(set(by_count))


def test_a_tiny_cohort_gives_no_threshold(background):
    assert threshold_of(train(*voices(0, 2)), 2) is None
    assert threshold_of(train(*voices(100, 2), background), 2) is not None


@pytest.mark.parametrize("with_start", [False, True])
def test_training_resumes_exactly_from_tensors(background, with_start):
    frames, labels = voices(100, 4)
    start = background if with_start else None
    before = deepcopy(background)
    speech, model = Labelled(frames, labels), None
    for stage in STAGES:
        for index in range(stage.steps(speech)):
            training = Training(speech, background=start, model=model)
            stage.step(training, index)
            model = rebuilt(training.model.description(), deepcopy(training.model.state_dict()))
    assert same(model, train(frames, labels, start))
    assert same(background, before)


def test_only_a_background_of_the_same_shape_is_started_from(background):
    stages = UBM(size=8), UBM(size=4), UBM(size=8, cmn=[0.7, 0.7, 0.5])
    assert [stage.starts_from(background) for stage in stages] == [True, False, False]
    assert len(train(*voices(100, 3), background).cohort) == 43


def test_principal_directions_are_the_eigenvectors():
    rows = torch.randn(60, 200, generator=torch.Generator().manual_seed(0))
    rows *= torch.linspace(1, 3, 200)
    directions, energies = principal(rows, 10)
    _, singular, exact = torch.linalg.svd(rows, full_matrices=False)
    torch.testing.assert_close(energies, singular[:10] ** 2, rtol=0.02, atol=0)
    assert torch.cosine_similarity(directions, exact[:10])[:3].abs().min() > 0.99


@pytest.mark.parametrize("changes", [{"cepstra": [1.0]}, {"deltas": 0.5}, {"cmn": [0, 1, 2]}])
def test_refuses_bad_streams(changes):
    with pytest.raises(SettingError, match="one for each stream"):
        UBM(**changes)


def test_packing_keeps_directions():
    vectors = torch.randn(3, 1001, generator=torch.Generator().manual_seed(0))
    assert torch.cosine_similarity(unpacked(packed(vectors), 1001), vectors).min() > 0.99


@pytest.mark.parametrize("rate", [8000, 16000])
def test_features_hold_the_energy_but_not_the_level(rate):
    mfcc = presets.front_end({"sample_rate": rate}, "supervector")
    noise = torch.randn(rate, generator=torch.Generator().manual_seed(0))
    swelling = noise * torch.linspace(0.05, 0.2, rate)
    loud, quiet = mfcc([swelling, swelling / 2]).unpack()
    torch.testing.assert_close(loud, quiet, atol=1e-3, rtol=0)
    assert loud.shape[1] == 82
    assert loud[0, 0] < 0 < loud[-1, 0]
