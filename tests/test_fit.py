"""Training from Python: `fit`, and the two Lightning classes in a user's own `Trainer`."""

import csv
import runpy
import shutil

import lightning as L
import numpy as np
import pytest
import soundfile
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from support import RECIPES, ROOT, assert_close, configured, python, tensors, train

from spkid_torch import Identifier, SpeakerDataModule, SpeakerModule, SpkidError, fit
from spkid_torch.training import presets

QUICK = {"size": 4, "batch": 512}


@pytest.fixture(scope="module")
def four(voices):
    return {name: paths[:6] for name, paths in list(voices.items())[:4]}


def own(**options):
    plain = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    plain |= {"accelerator": "cpu", "enable_checkpointing": "callbacks" in options}
    return L.Trainer(**plain | {"max_epochs": 1} | options)


def numbers(model):
    return {name: tensor.tolist() for name, tensor in model.state_dict().items()}


@pytest.mark.parametrize("name", [*RECIPES, "campplus"])
def test_presets_are_what_hydra_composes(name):
    config, (recipe, features) = configured(f"model={name}"), presets.recipe(name, {})
    assert recipe.settings == config["model"]
    assert presets.front_end(features).summary() == presets.front_end(config["features"]).summary()


@pytest.mark.parametrize("recipe", ["hwd_gvq", "gmm_mmd", "supervector"])
def test_fit_trains_what_the_command_does(tmp_path, four, recipe):
    train(tmp_path, f"model={recipe}", "model.size=4", "split.test=0", "validate=false")
    assert numbers(fit(four, recipe, size=4, device="cpu").model) == tensors(tmp_path)


def test_files_folders_manifests_waveforms_and_frames_agree(tmp_path, four, monkeypatch):
    for name, paths in four.items():
        (tmp_path / "voices" / name).mkdir(parents=True)
        for path in paths:
            shutil.copy(path, tmp_path / "voices" / name)
    rows = [f"{path},{name},train\n" for name, paths in four.items() for path in paths]
    (tmp_path / "list.csv").write_text("".join(["path,speaker,split\n", *rows]))
    monkeypatch.chdir(tmp_path)
    first = fit(four, "pndm", size=4, device="cpu")
    waves = {name: [soundfile.read(path)[0] for path in paths] for name, paths in four.items()}
    frames = {name: [f for _, f in first._extractor.each(paths)] for name, paths in four.items()}
    for given, options in [
        ("voices", {}),
        ("list.csv", {}),
        (waves, {"sample_rate": 16000}),
        (frames, {"features": "fan_rosca"}),
    ]:
        other = fit(given, "pndm", size=4, device="cpu", **options)
        assert_close(other.score(four["synthetic-001"]), first.score(four["synthetic-001"]), 1e-3)
    assert {path.name for path in tmp_path.iterdir()} == {"voices", "list.csv"}


def test_a_model_of_precomputed_frames_takes_frames(tmp_path, four):
    random = np.random.default_rng(0)
    centres = dict(zip("ABCD", random.normal(size=(4, 7)), strict=True))

    def clip(name):
        return centres[name] + random.normal(size=(80, 7))

    fit({name: [clip(name), clip(name)] for name in "ABC"}, "gmm", size=2).save(tmp_path / "m")
    identifier = Identifier.load(tmp_path / "m")
    identifier.enroll("D", clip("D"))
    assert [m.speaker for m in identifier.identify(list(map(clip, "DBAC")))] == list("DBAC")
    wrong = [four["synthetic-000"][0], np.zeros((9, 6)), np.full((9, 7), np.nan)]
    errors = [match.error for match in identifier.identify(wrong)]
    assert ["(frames, 7)" in error for error in errors] == [True, True, False]
    assert "not finite" in errors[2]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"model": "gvg"}, "model=gvg: choose one of"),
        ({"sise": 4}, "model.sise: no such setting"),
        ({"model": "gmm", "em": {"eta": 1}}, "model.em.eta: no such setting"),
        ({"features": {"dim": 41}}, "features.dim=41"),
        ({"size": 4096}, "too little speech"),
        ({"seed": -1}, "seed=-1"),
    ],
)
def test_fit_names_a_mistake(four, settings, words):
    with pytest.raises(SpkidError, match=words):
        fit(four, **settings)


def test_numpys_numbers_serve_and_stereo_is_not_taken_for_frames(four):
    assert fit(four, "vq", size=np.int64(2)).model.codes.shape[1] == 2
    with pytest.raises(SpkidError, match="has no sample rate"):
        fit({"Ada": [np.ones((16000, 2))]})


def test_fit_is_quiet_and_needs_no_hydra(four):
    files = {name: list(map(str, paths[:2])) for name, paths in four.items()}
    code = f"from spkid_torch import fit; fit({files}, 'vq', size=2, backend='torch')"
    done = python(f"{code}; assert 'hydra' not in sys.modules")
    assert (done.stdout, done.stderr) == ("", "")


def test_each_stage_has_its_own_settings(tmp_path):
    def variances(*settings):
        quick = "model=gmm_mmd_paper", "model.size=2", "model.iterations=1", "validate=false"
        train(tmp_path, *quick, *settings)
        return tensors(tmp_path)["variances"]

    both = variances("model.floor=0.9")
    assert variances("model.em.floor=0.9", "model.mmd.floor=0.9") == both
    assert both != variances("model.em.floor=0.9") != variances("model.mmd.floor=0.9") != both


def test_the_own_trainer_example(tmp_path, four, monkeypatch):
    for name, paths in four.items():
        shutil.copytree(paths[0].parent, tmp_path / "voices" / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["own_trainer.py", "voices"])
    names = runpy.run_path(str(ROOT / "examples/own_trainer.py"))
    saved = Identifier.load("outputs/own/model.safetensors", "cpu")
    assert numbers(saved.model) == numbers(names["module"].model)
    (log,) = tmp_path.glob("outputs/lightning_logs/*/metrics.csv")
    rows = list(csv.DictReader(log.open()))
    assert sum(bool(row["train/mmd/distance"]) for row in rows) == 8
    assert sum(bool(row["validation/accuracy"]) for row in rows) > 8
    tests = names["data"].corpus.testing
    right = [m.speaker == c.speaker for m, c in zip(saved.identify(tests), tests, strict=True)]
    assert float(rows[-1]["test/accuracy"]) == pytest.approx(np.mean(right))


def test_validation_never_uses_a_model_that_heard_its_speech(four):
    swapped = {
        name: [paths[0], four[other][1]]
        for (name, paths), other in zip(four.items(), reversed(four), strict=True)
    }
    module, data = SpeakerModule("vq", size=32), SpeakerDataModule(swapped)
    (trainer := own()).fit(module, data)
    during = module.progress.validation_accuracy
    assert trainer.validate(module, data, verbose=False) == [
        {"validation/accuracy": pytest.approx(during)}
    ]
    frames, labels, _ = next(iter(data.val_dataloader()))
    assert during < 0.5 < (module(frames).argmax(1) == labels).float().mean()
    own().fit(unvalidated := SpeakerModule("vq", validate=False), data)
    with pytest.raises(SpkidError, match="validate=True"):
        own().validate(unvalidated, data)
    with pytest.raises(SpkidError, match="other clips"):
        own().test(module, SpeakerDataModule(four, test=1))


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [("hwd_gvq", QUICK), ("gmm_mmd", {"size": 2, "shortlist": 1, "competitors": 1})],
)
def test_lightnings_checkpoints_resume_exactly(tmp_path, four, recipe, settings):
    data, every = (
        SpeakerDataModule(four),
        ModelCheckpoint(tmp_path, every_n_train_steps=9, save_top_k=-1),
    )
    own(callbacks=[every]).fit(whole := SpeakerModule(recipe, **settings), data)
    checkpoints = list(tmp_path.glob("*.ckpt"))
    assert len(checkpoints) >= 3
    for path in checkpoints:
        own().fit(resumed := SpeakerModule(recipe, **settings), data, ckpt_path=path)
        assert numbers(resumed.model) == numbers(whole.model)
    with pytest.raises(SpkidError, match="before its last step"):
        SpeakerModule.load_from_checkpoint(tmp_path / "epoch=0-step=9.ckpt").identifier()
    with pytest.raises(SpkidError, match="other speech or settings"):
        own().fit(SpeakerModule(recipe, **settings, seed=1), data, ckpt_path=path)
    (copy := SpeakerModule(recipe, **settings)).load_state_dict(whole.state_dict())
    assert (
        copy.identifier()
        .score(four["synthetic-000"])
        .equal(whole.identifier().score(four["synthetic-000"]))
    )


def test_a_trainers_limits_change_the_epochs_but_not_the_model(four):
    expected = numbers(fit(four, **QUICK, device="cpu").model)
    for options in {"max_epochs": None}, {"max_epochs": 99, "limit_train_batches": 5}:
        assert numbers(fit(four, **QUICK, trainer=own(**options)).model) == expected


def test_stopping_early_chooses_where_the_recipe_ends(four, voices, caplog):
    stopper = EarlyStopping("validation/accuracy", 1, 4, mode="max", check_on_train_epoch_end=False)
    trainer = own(callbacks=[stopper], enable_checkpointing=False, val_check_interval=1)
    stopped = fit(four, "gmm", size=2, trainer=trainer)
    assert 1 < (stop := stopped.info()["recipe"]["stop"]) < 2
    assert "stopped early" in caplog.text
    assert numbers(stopped.model) == numbers(
        fit(four, "gmm", size=2, stop=stop, device="cpu").model
    )
    stopped.enroll("Ada", voices["synthetic-009"])
    assert stopped.identify(voices["synthetic-009"][0])[0].speaker == "Ada"


def test_two_ranks_of_a_plain_strategy_match_one(four, warm):
    trainer = own(devices=2, strategy="ddp_spawn")
    ranks = fit(four, "gmm", size=2, backend="torch", trainer=trainer)
    assert_close(ranks.model.means, fit(four, "gmm", size=2, device="cpu").model.means, 0.01)


def test_loggers_and_callbacks_from_the_config(tmp_path):
    groups = "logger=csv", "callbacks=[model_checkpoint,early_stopping]"
    metrics = train(tmp_path, "model=gmm_mmd", "model.size=2", *groups)
    rows = list(csv.DictReader((tmp_path / "csv/version_0/metrics.csv").open()))
    assert float(rows[-1]["final/accuracy"]) == metrics["accuracy"]
    assert metrics["choices"]["stop"] < 3
    assert not list(tmp_path.glob("events.*"))
    (path,) = tmp_path.glob("checkpoints/*.ckpt")
    assert numbers(SpeakerModule.load_from_checkpoint(path).model) == tensors(tmp_path)


def test_a_callback_that_cuts_the_run_short_saves_no_model(tmp_path):
    timer = "+callbacks.timer={_target_:lightning.pytorch.callbacks.Timer,duration:{seconds:0}}"
    with pytest.raises(SpkidError, match=r"stopped training before its last step|took no step"):
        train(tmp_path, "model=gmm", "validate=false", timer)
    assert not (tmp_path / "model.safetensors").exists()


def test_precision(four):
    exact = numbers(fit(four, "gmm", size=2, device="cpu").model)
    assert numbers(fit(four, "gmm", size=2, trainer=own(precision="bf16-mixed")).model) == exact
    with pytest.raises(SpkidError, match="precision"):
        fit(four, "gmm", trainer=own(precision="64-true"))
    assert torch.get_default_dtype() == torch.float32
