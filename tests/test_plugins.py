"""A user's own stage, front end, encoder and corpus reader, as in `examples/plugin`."""

import os
import shutil
import subprocess
import sys

import pytest
import torch
from support import ROOT, SMALL, assert_close, command, python, spkid_train, train

from spkid_torch import Encoder, Identifier, SpkidError, Stage, fit
from spkid_torch.corpora import keys


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    folder = shutil.copytree(ROOT / "examples/plugin", tmp_path / "plugin")
    monkeypatch.syspath_prepend(folder)
    yield folder
    sys.modules.pop("spkid_example", None)


def run(plugin, *arguments):
    done = spkid_train(plugin, "--config-dir", "conf", "hydra.run.dir=run", *arguments)
    assert done.returncode == 0, done.stderr
    return done


def importing(folder):
    return os.environ | {"PYTHONPATH": f"{folder}{os.pathsep}{os.environ['PYTHONPATH']}"}


def test_a_stage_trains_and_an_edit_trains_it_again(plugin, voices, warm):
    def spread():
        sys.modules.pop("spkid_example", None)
        done = run(plugin, *SMALL, "model=tied", "model.size=2", "model.tie.share=1")
        variances = Identifier.load(plugin / "run/model.safetensors").model.variances
        return "Already finished" in done.stderr, bool(variances.std(1).max() > 1e-3)

    assert [spread(), spread()] == [(False, False), (True, False)]
    identifier = Identifier.load(model := plugin / "run/model.safetensors")
    identifier.enroll("Ada", voices["synthetic-009"])
    assert identifier.model.variances[4].std(0).max() < 1e-3
    source = plugin / "spkid_example.py"
    source.write_text(source.read_text().replace(", self.share)", ", self.share / 2)"))
    assert spread() == (False, True)
    python(f"import spkid_torch; spkid_torch.Identifier.load({str(model)!r})")  # Without the stage.


def test_a_front_end_and_encoder_load_only_once_installed(plugin, voices, tmp_path, warm):
    (plugin / "flat").mkdir()
    for name in "synthetic-000", "synthetic-001":
        for path in voices[name][:5]:
            shutil.copy(path, plugin / "flat" / f"{name}_{path.name}")
    data = "data=folder", "data._target_=spkid_example.read", "data.path=flat"
    assert "moments D=24" in run(plugin, *data, "model=moments", "features=log_mel").stdout
    model, clip = plugin / "run/model.safetensors", voices["synthetic-001"][7]

    with (plugin / "spkid_example.py").open("a") as source:
        source.write("print('imported')\n")
    refused = command("spkid", "identify", model, clip, env=importing(plugin))
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "needs spkid_example.LogMel" in refused.stderr

    pip = sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index"
    subprocess.run([*pip, "--target", tmp_path / "site", plugin], check=True, capture_output=True)
    installed = importing(tmp_path / "site")
    assert ": synthetic-001" in command("spkid", "identify", model, clip, env=installed).stdout


class Network(Encoder):
    def __init__(self, width=8):
        super().__init__()
        self.width = width
        layers = torch.nn.Linear(40, width), torch.nn.BatchNorm1d(width), torch.nn.Dropout()
        self.layers = torch.nn.Sequential(*layers)

    def forward(self, frames):
        return self.layers(torch.stack([clip.std(0) for clip in frames.unpack()]))


def test_an_encoders_weights_are_stored_and_its_speakers_come_and_go(tmp_path, voices):
    three = {name: paths[:4] for name, paths in list(voices.items())[:3]}
    recipe = {"name": "net", "stages": ["net"], "net": {"_target_": Network, "width": 6}}
    trained, clips = fit(three, recipe, validate=True), voices["synthetic-009"]
    trained.save(tmp_path / "model")
    loaded = Identifier.load(tmp_path / "model")
    assert loaded.score(clips).equal(trained.score(clips))
    assert loaded.threshold() is None
    loaded.enroll("Ada", clips[:4])
    loaded.remove("synthetic-000")
    assert_close(loaded.score(clips)[:, :2], trained.score(clips)[:, 1:])


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (
            "model.stages=[lbg,x] model.x._target_=nowhere.X",
            "model.x._target_=nowhere.X: cannot be",
        ),
        ("model.stages=[lbg,x] model.x._target_=pathlib.Path", "must be a Stage or an Encoder"),
        ("features._target_=pathlib.Path", "must be a FrontEnd"),
        ("data._target_=spkid_torch.nothing", "data._target_.*cannot be imported"),
        ("+callbacks.x._target_=nowhere.X", "callbacks.x._target_"),
        ("logger=csv +logger.csv.colour=1", "logger.csv.colour: no such setting"),
    ],
)
def test_a_wrong_target_is_named(tmp_path, overrides, words):
    with pytest.raises(SpkidError, match=words):
        train(tmp_path, "model=vq", *overrides.split())


def test_a_plugin_cannot_take_a_built_in_name():
    with pytest.raises(SpkidError, match="lbg is taken"):
        type("Mine", (Stage,), {"__module__": __name__}, name="lbg")


@pytest.mark.parametrize(
    ("edited", "extracts"),
    [("vq/gvq.py", False), ("features/mfcc.py", True), ("audio/speech.py", True)],
)
def test_only_the_code_of_features_empties_their_cache(tmp_path, monkeypatch, edited, extracts):
    copy = shutil.copytree(ROOT / "spkid_torch", tmp_path / "spkid_torch")
    monkeypatch.setattr(keys, "__file__", str(copy / "corpora/keys.py"))
    for _ in range(2):
        keys.own_code.cache_clear()
        train(tmp_path / "run", "model=vq", "model.size=1", f"cache={tmp_path / 'cache'}")
        (copy / edited).write_text(f'"""Edited."""\n{(copy / edited).read_text()}')
    keys.own_code.cache_clear()
    assert len(list(tmp_path.glob("cache/features/*.frames"))) == 1 + extracts
