"""What a run leaves in its folder and the cache: damage, privacy and times."""

import json
import os
import shutil
import signal
import time

import pytest
from support import SMALL, spkid, spkid_train, tensors, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from spkid_torch import SpkidError
from spkid_torch.report.runs import read_runs
from spkid_torch.vq.lbg import LBG
from spkid_torch.vq.pndm import PNDM

QUICK = "model=pndm", "model.size=2", "validate=false"
DAMAGES = {
    "zeroed": lambda data: data[: len(data) // 4] + bytes(len(data) // 2) + data[-len(data) // 4 :],
    "cut": lambda data: data[: len(data) // 2],
    "emptied": lambda data: b"",
}


def damage(path, how):
    data = path.read_bytes()
    path.unlink()  # An earlier run in this process may still map it.
    path.write_bytes(DAMAGES[how](data))


@pytest.fixture(scope="module")
def healthy(tmp_path_factory, cache):
    """A finished run beside its own cache, and the settings that repeat it."""
    root = tmp_path_factory.mktemp("healthy")
    settings = *SMALL, *QUICK, f"data.store={cache / 'synthetic'}"
    train(root / "run", *settings, f"cache={root / 'cache'}")
    return root, settings


@pytest.mark.parametrize("how", DAMAGES)
def test_damaged_cache_entries_are_made_anew(healthy, tmp_path, how):
    root, settings = healthy
    kinds = {path.suffix for path in (root / "cache/features").iterdir() if path.stat().st_size}
    assert kinds
    for kind in sorted(kinds):
        cache = shutil.copytree(root / "cache", tmp_path / f"cache{kind}")
        for path in cache.rglob(f"*{kind}"):
            damage(path, how)
        train(tmp_path / f"run{kind}", *settings, f"cache={cache}")
        assert tensors(tmp_path / f"run{kind}") == tensors(root / "run")


@pytest.mark.parametrize("how", ["zeroed", "cut"])
def test_a_damaged_checkpoint_is_made_anew(healthy, tmp_path, monkeypatch, caplog, how):
    root, settings = healthy
    with monkeypatch.context() as patch:
        patch.setattr(PNDM, "step", lambda *_: signal.raise_signal(signal.SIGTERM) or {})
        with pytest.raises(SystemExit):
            train(tmp_path, *settings)
    damage(tmp_path / "checkpoint.pt", how)
    train(tmp_path, *settings)
    assert "checkpoint.pt: is damaged" in caplog.text
    assert tensors(tmp_path) == tensors(root / "run")


@pytest.mark.parametrize("name", ["metrics.json", "predictions.csv"])
def test_damaged_results_are_made_anew(healthy, tmp_path, name):
    root, settings = healthy
    run = shutil.copytree(root / "run", tmp_path / "run")
    damage(run / name, "cut")
    accuracy = train(run, *settings)["accuracy"]
    assert json.loads((run / "metrics.json").read_text())["accuracy"] == accuracy
    assert (run / "predictions.csv").read_text() == (root / "run/predictions.csv").read_text()


@pytest.mark.parametrize("how", DAMAGES)
def test_a_finished_run_with_a_damaged_model_is_refused(healthy, tmp_path, how):
    root, settings = healthy
    run = shutil.copytree(root / "run", tmp_path / "run")
    damage(run / "model.safetensors", how)
    with pytest.raises(SpkidError, match=r"model\.safetensors: .*delete it to train it again"):
        train(run, *settings)


def test_a_sweeps_files_are_private_and_few_hold_names(tmp_path):
    places = "hydra.sweep.dir=sweeps/one", "cache=caches/one"
    assert spkid_train(tmp_path, "-m", *SMALL, *QUICK, *places).returncode == 0
    paths = list(tmp_path.rglob("*"))
    assert {(p.is_dir(), p.stat().st_mode & 0o777) for p in paths} == {
        (True, 0o700),
        (False, 0o600),
    }
    named = {p.name for p in paths if p.is_file() and b"synthetic-00" in p.read_bytes()}
    assert named == {"model.safetensors", "predictions.csv"}
    events = [p for p in paths if p.name.startswith("events.")]
    pictured = [p for p in events if EventAccumulator(str(p)).Reload().Tags()["images"]]
    assert [path.suffix for path in pictured] == [".confusion"]


def test_a_slow_job_spoils_no_later_jobs_seconds(tmp_path, monkeypatch):
    step, cache = LBG.step, f"cache={tmp_path / 'cache'}"
    monkeypatch.setattr(LBG, "step", lambda *given: time.sleep(0.4) or step(*given))
    first, later = (train(tmp_path / name, *QUICK, cache) for name in ("first", "later"))
    assert later["seconds"]["lbg"] < 0.8 <= first["seconds"]["lbg"]
    assert (first["cached_steps"], later["cached_steps"]) == (0, 2)
    assert all(0 < run.seconds < 0.8 for run in read_runs(tmp_path)[0])


def test_folders_whose_names_are_latin_1(tmp_path, voices):
    name = os.fsdecode("café".encode("latin-1"))
    for corpus, first in (name, 0), ("other", 2):
        for speaker in list(voices)[first : first + 2]:
            (folder := tmp_path / name / corpus / speaker).mkdir(parents=True)
            for path in voices[speaker][:3]:
                shutil.copy(path, folder)
    places = f"data.path={name},other", f"hydra.sweep.dir={name}-runs", f"cache={name}-cache"
    done = spkid_train(tmp_path / name, "-m", "data=folder", *places, *QUICK)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("caf\\udce9-runs") == 2
    runs = tmp_path / name / f"{name}-runs"
    assert len(list(runs.glob("*/events.*.confusion"))) == 2
    assert "pndm on caf\\udce9" in spkid("report", runs, "--out", tmp_path).stdout
    twice = spkid_train(tmp_path / name, "-m", "data=folder", *places, *QUICK)
    assert twice.stderr.count("Already finished") == 2
    assert all("caf\\udce9-runs" in log.read_text() for log in runs.glob("*/train.log"))
