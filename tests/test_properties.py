"""What holds for every recipe on any speech, over seeded cases."""

from dataclasses import fields
from functools import cache

import pytest
import torch
from support import RECIPES, assert_close, configured, random_speech

from spkid_torch.frames import Frames
from spkid_torch.kernels import operations, torch_backend
from spkid_torch.models import labelled
from spkid_torch.models.labelled import Labelled
from spkid_torch.models.recipe import Recipe
from spkid_torch.models.stage import Training

SIZE = 8


@cache
def recipe_of(name):
    return configured(f"model={name}")["model"]


def fit(name, speech, **changes):
    quick = {"size": SIZE, "passes": 0.5, "batch": 16, "c": 0.3, **changes}
    recipe = {key: quick.get(key, value) for key, value in recipe_of(name).items()}
    return Recipe(recipe).trained(speech)


def with_values(speech, change):
    return Labelled(Frames(change(speech.frames.values), speech.frames.offsets), speech.labels)


AWKWARD = {
    "ragged": lambda **k: random_speech(4, 5, frames=(1, 40), **k),
    "constant": lambda **k: with_values(random_speech(**k), lambda x: 0 * x + 3),
    "a constant column": lambda **k: with_values(random_speech(**k), lambda x: x * (x[:1] > 20)),
    "duplicated": lambda **k: with_values(
        random_speech(**k), lambda x: x[torch.arange(len(x)) % 3]
    ),
    "S near the frame count": lambda **k: random_speech(3, 1, frames=(SIZE, SIZE + 2), **k),
    "one speaker": lambda **k: random_speech(1, **k),
    "huge": lambda **k: with_values(random_speech(**k), lambda x: 1e4 * x),
}


@pytest.mark.parametrize("awkward", AWKWARD)
@pytest.mark.parametrize("name", RECIPES)
def test_parameters_and_scores_are_finite(device, name, awkward):
    for seed in range(3):
        speech = AWKWARD[awkward](seed=seed, device=device)
        model = fit(name, speech)
        assert all(each.isfinite().all() for each in model.buffers())
        for frames in speech.frames, random_speech(seed=9, device=device).frames:
            assert model(frames).isfinite().all()


@pytest.mark.parametrize("name", RECIPES)
def test_reordering_clips_or_dropping_them_only_reorders_the_scores(device, name):
    speech = random_speech(5, frames=(1, 90), device=device)
    model = fit(name, speech)
    order = torch.randperm(15, generator=torch.Generator().manual_seed(0)).to(device)
    for chosen in order, order[:1]:
        assert_close(model(speech.frames.select(chosen)), model(speech.frames)[chosen], 1e-3)


@pytest.mark.parametrize("name", [name for name in RECIPES if name != "supervector"])
def test_reordering_speakers_only_reorders_the_scores(device, name):
    speech, order = random_speech(5, device=device), torch.tensor([3, 0, 4, 2, 1], device=device)
    model = fit(name, speech)
    expected = model(speech.frames)[:, order]
    assert_close(model.only(order)(speech.frames), expected)
    if "gvq" not in name:  # It draws its speakers by number.
        clips = (3 * order[:, None] + torch.arange(3, device=device)).flatten()
        retrained = fit(name, Labelled(speech.frames.select(clips), speech.labels))
        assert_close(retrained(speech.frames), expected, 1e-3)


@pytest.mark.parametrize(
    "name", [name for name in RECIPES if "_gvq" not in name and "paper" not in name]
)
def test_the_configs_hold_the_stages_defaults(name):
    for _, stage in Recipe(recipe_of(name)).stages:
        for field in fields(stage):
            value = recipe_of(name)[field.name]
            assert (tuple(value) if isinstance(value, list) else value) == field.default


def test_fitting_speakers_in_blocks_changes_nothing(monkeypatch):
    speech = random_speech(65, clips=1)
    whole = fit("gmm", speech)
    monkeypatch.setattr(labelled, "_PARAMETERS_AT_ONCE", 1)
    assert len(list(speech.parts(SIZE))) == 3
    assert_close(fit("gmm", speech).means, whole.means)


@pytest.mark.parametrize("clips", [1, 2, 7])
def test_held_out_speech_is_apart_from_the_rest_and_has_everyone(device, clips):
    speech = random_speech(4, clips, device=device)
    parts = speech.hold_out(0.2, seed=1)
    assert [part.speakers for part in parts] == [4, 4]
    for whole, *halves in zip(*(s.by_speaker.unpack() for s in (speech, *parts)), strict=True):
        assert torch.cat(halves).sort(0).values.equal(whole.sort(0).values)


@pytest.mark.parametrize("name", RECIPES)
def test_steps_never_wait_for_the_device(name, monkeypatch):
    """A meta tensor has no values, so any step that looks at one fails."""
    for table in torch_backend._TILES, operations._MOMENTS_AT_ONCE:
        monkeypatch.setitem(table, "meta", table["cuda"])
    generator = Training.generator
    monkeypatch.setattr(
        Training, "generator", lambda self, step, _="": generator(self, step, "cpu")
    )
    monkeypatch.setattr(torch, "segment_reduce", lambda x, *_, offsets, **__: x[: len(offsets) - 1])
    speech = random_speech(40, frames=(100, 500))
    quick = {"size": 2, "batch": 8192, "pool": 8, "c": 0.3, "em_iterations": 1, "iterations": 2}
    recipe = Recipe(recipe_of(name)).having(**quick, kmeans_iterations=2, split_iterations=1)
    model = recipe.trained(speech.to(torch.device("meta")))
    assert (model.speakers, {each.device.type for each in model.buffers()}) == (40, {"meta"})


@pytest.mark.parametrize("name", RECIPES)
def test_steps_update_in_place(name):
    training, places = Training(random_speech(5)), {}
    recipe = Recipe(recipe_of(name)).having(size=SIZE, passes=0.5, batch=16, c=0.3)
    for step in recipe.steps(training.speech):
        step.stage.step(training, step.number)
        for key, tensor in training.model.state_dict().items():
            earlier = places.setdefault((type(training.model), key, tensor.shape), tensor)
            assert earlier.data_ptr() == tensor.data_ptr(), (step.key, key)
