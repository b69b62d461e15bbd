"""How `spkid-train` reads its command line: what it refuses, and what stays text."""

import shutil

import pytest
import yaml
from support import SMALL, spkid_train, train

from spkid_torch import SpkidError

QUICK = "model=vq", "model.size=2", "validate=false"


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ("+conditions.db=5", "conditions.db: no such setting"),
        ("augment=[rain]", "rain: is no condition"),
        ("split.folds=3 split.fold=3", "split.fold=3: must be"),
        ("+size=64", "size: no such setting"),
        ("background=mine.safetensors", "only model=supervector"),
        (
            "+trainer.limit_train_batches=3",
            "trainer.limit_train_batches: cannot be set.*every step",
        ),
        ("+trainer.max_time=00:00:00:01", "trainer.max_time: cannot be set"),
        ("+trainer.precision=bf16-mixed", "trainer.precision: cannot be set"),
        ("~seed", "seed is needed"),
        ("~trainer.devices", "trainer.devices is needed"),
        ("~data.store", "data.store is needed"),
        ("data=librispeech data.path=x data.download=no", "data.download=no: must be true or"),
        ("data=folder data.path=2024_01", "data.path=202401: must be text"),
        ("seed=12345678901234567890123", "seed=12345678901234567890123: must be from 0"),
        ("data.seed=12345678901234567890123", "data.seed=.*: must be from 0"),
        ("model.passes=1e12", "model.passes=.*: must be"),
        ("model.passes=1e6", "model.passes=.*: must be"),
        ("model.passes=5e-324", "model.passes=.*: must be"),
        ("model.batch=100000000", "model.batch=.*: must be"),
        ("model=gmm model.em_iterations=100000000", "model.em_iterations=.*: must be"),
        ("model=gmm_mmd model.iterations=100000000", "model.iterations=.*: must be"),
        ("features.min_filters=100000000", "features.min_filters=.*: must be"),
        ("trainer.num_nodes=100000000", "trainer.num_nodes=.*: must be"),
        ("model.shrinkage=inf", "model.shrinkage=inf: must be"),
        ("model=hwd model.c=1e300", "model.c=.*: must be"),
        ("model=gmm_mmd model.threshold=nan", "model.threshold=nan: must be"),
        ("features.lifter=inf", "features.lifter=inf: must be"),
        ("checkpoint_seconds=nan", "checkpoint_seconds=nan: must be"),
    ],
)
def test_a_setting_is_refused_before_any_work(tmp_path, overrides, words):
    with pytest.raises(SpkidError, match=words):
        train(tmp_path / "run", f"cache={tmp_path / 'cache'}", *overrides.split())
    assert not list(tmp_path.iterdir())


def test_a_plan_too_long_to_hold_is_refused(tmp_path):
    endless = "model.passes=1000", "model.batch=1", "model.group=1", "validate=false"
    with pytest.raises(SpkidError, match=r"model\.passes=1000: must be lower.*steps"):
        train(tmp_path, *endless, "data.speakers=12", "data.clips=8")


def test_paths_that_look_like_numbers_stay_text(tmp_path, voices):
    names = ["2024_01", "007", "1e3", "1.10"]
    for name in names:
        shutil.copytree(voices["synthetic-000"][0].parent, tmp_path / name / "Ada")
    places = f"++data.path={','.join(names)}", "++cache=08", "++hydra.sweep.dir=1_0"
    done = spkid_train(tmp_path, "-m", "data=folder", *QUICK, *places, "model.name=1.50")
    assert done.returncode == 0, done.stderr
    configs = [yaml.safe_load(path.read_text()) for path in tmp_path.glob("1_0/*/config.yaml")]
    assert {each["data"]["path"] for each in configs} == {str(tmp_path / name) for name in names}
    assert {(each["cache"], each["model"]["name"]) for each in configs} == {("08", "1.50")}


@pytest.mark.parametrize(
    "arguments",
    [
        ["hydra.run.dir=~/runs/vq", "cache=~/cache"],
        ["-m", "hydra.sweep.dir='~/runs'", "hydra.sweep.subdir=${model.name}"],
        ["--config-dir", ".", "+mine=home"],
    ],
    ids=["run", "sweep", "file"],
)
def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch, arguments):
    (tmp_path / "mine").mkdir()
    text = "# @package _global_\nhydra:\n  run:\n    dir: ~/runs/${model.name}\n"
    (tmp_path / "mine/home.yaml").write_text(text)
    monkeypatch.setenv("HOME", str(tmp_path / "my home"))
    done = spkid_train(tmp_path, *arguments, *SMALL, *QUICK, "split.test=0")
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "my home/runs/vq/model.safetensors").exists()
    assert {path.name for path in tmp_path.iterdir()} == {"mine", "my home"}


def test_a_failed_trial_does_not_end_the_search(tmp_path):
    search = "experiment=tune", "hydra.sweeper.n_trials=4", "model.size=4000,2", "model.batch=4096"
    done = spkid_train(tmp_path, *SMALL, *search)
    assert (done.returncode, "too little speech" in done.stderr) == (0, True)
    best = yaml.safe_load(next(tmp_path.rglob("optimization_results.yaml")).read_text())
    assert int(best["best_params"]["model.size"]) == 2


@pytest.mark.parametrize("mistake", ["model.size=0", "validate=false"])
def test_a_search_in_which_every_trial_fails(tmp_path, mistake):
    done = spkid_train(tmp_path, *SMALL, "experiment=tune", "hydra.sweeper.n_trials=2", mistake)
    assert (done.returncode, mistake in done.stderr) == (1, True)
    assert done.stderr.endswith("Error: every trial failed, for the reasons above\n")
