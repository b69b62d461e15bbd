"""A run, its folder and its faults, in this process."""

import errno
import json
import os
import shutil
import signal
import time

import pytest
import soundfile
import yaml
from support import RECIPES, configured, tensors, train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata

from spkid_torch import Identifier, SpkidError
from spkid_torch.audio.extraction import Extractor
from spkid_torch.corpora import memo, synthetic
from spkid_torch.files import read_csv
from spkid_torch.training.module import SpeakerModule
from spkid_torch.vq.hwd import HWD
from spkid_torch.vq.lbg import LBG

QUICK_GVQ = "model.batch=512"


def manifest(path, rows):
    path.write_text("path,speaker,split\n" + "".join(f"{p},{s},{t}\n" for p, s, t in rows))
    return "data=manifest", f"data.path={path}"


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_run_fills_its_folder_and_its_model_agrees(trained, cache, recipe):
    folder = trained(recipe).parent
    metrics, rows = (
        json.loads((folder / "metrics.json").read_text()),
        read_csv(folder / "predictions.csv"),
    )
    assert metrics["accuracy"] == sum(row[1] == row[2] for row in rows) / 4
    assert metrics["accuracy_interval"][0] < metrics["accuracy"] <= metrics["accuracy_interval"][1]
    assert metrics["synthetic"]
    config = yaml.safe_load((folder / "config.yaml").read_text())
    assert set(config["model"]["stages"]) - {"channel"} < metrics["seconds"].keys()
    assert not (folder / "checkpoint.pt").exists()
    identifier = Identifier.load(folder / "model.safetensors")
    matches = identifier.identify([row[0] for row in rows])
    assert [m.candidates[0].speaker for m in matches] == [row[2] for row in rows]
    assert [m.score for m in matches] == pytest.approx([float(row[3]) for row in rows], rel=1e-3)
    unheard = [c for c in synthetic.read(cache / "synthetic", 4, 22) if int(c.path.stem) >= 6]
    matches = identifier.identify([clip.path for clip in unheard])
    right = sum(m.candidates[0].speaker == c.speaker for m, c in zip(matches, unheard, strict=True))
    # Of 64. Chance gets 16, and 28 once in a thousand. The literal MMD is poor with four speakers.
    assert right >= (28 if recipe == "gmm_mmd_paper" else 52)


@pytest.mark.parametrize(
    ("recipe", "curves"),
    [
        ("hwd_gvq", {"gvq/distortion", "gvq/update_rate"}),
        ("gmm_mmd", {"em/likelihood", "mmd/distance"}),
    ],
)
def test_tensorboard(tmp_path, recipe, curves):
    metrics = train(tmp_path, f"model={recipe}")
    events = EventAccumulator(str(tmp_path)).Reload()
    steps = {tag: [e.step for e in events.Scalars(tag)] for tag in events.Tags()["scalars"]}
    assert {f"train/{name}" for name in (*curves, "lbg/distortion")} <= steps.keys()
    assert all(each == sorted(set(each)) for each in steps.values())
    assert all(steps[f"train/{name}"][-1] > 10 for name in curves)
    assert events.Scalars("validation/accuracy")[-1].value == pytest.approx(
        metrics["validation_accuracy"]
    )
    assert events.Scalars("final/accuracy")[0].value == metrics["accuracy"]
    assert events.Tags()["images"] == ["visual/confusion"]
    session = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    columns = metadata.parse_session_start_info_plugin_data(session).hparams
    assert {"alpha", "eta", "D", "features.lifter"} < set(columns)
    assert columns["S"].number_value == 16


def test_a_seed_repeats_a_run(tmp_path):
    for name, seed in ("a", 1), ("b", 1), ("c", 2):
        train(
            tmp_path / name, QUICK_GVQ, f"seed={seed}", "split.test=0", f"cache={tmp_path / name}"
        )
    assert tensors(tmp_path / "a") == tensors(tmp_path / "b") != tensors(tmp_path / "c")


def test_test_clips_steer_nothing(tmp_path, voices):
    names = list(voices)[:4]
    training = [(path, name, "train") for name in names for path in voices[name][:4]]
    results = []
    for shift in 0, 1:
        testing = [
            (voices[name][5 + shift], names[i - shift], "test") for i, name in enumerate(names)
        ]
        data = manifest(tmp_path / f"{shift}.csv", training + testing)
        results.append(train(tmp_path / str(shift), *data, "model=hwd_gvq", QUICK_GVQ))
    assert tensors(tmp_path / "0") == tensors(tmp_path / "1")
    assert results[0]["validation_accuracy"] == results[1]["validation_accuracy"]
    assert results[0]["accuracy"] > results[1]["accuracy"]


def test_aliases_of_settings():
    given = configured("model=supervector", "rehearse=false", "rooms=3", "model.removal=[1,1,0]")
    assert given == configured(
        "model=supervector", "validate=false", "model.channels=3", "model.cmn=[1,1,0]"
    )


@pytest.mark.parametrize("recipe", ["pndm_gvq", "gmm_mmd", "supervector"])
def test_training_on_each_device(tmp_path, recipe, device):
    metrics = train(
        tmp_path,
        f"model={recipe}",
        f"trainer.accelerator={device.type}",
        "data.speakers=12",
        "data.clips=6",
    )
    assert (metrics["device"] == "cpu") == (device.type == "cpu")
    assert metrics["backend"] == {"cpu": "numba", "cuda": "triton"}[device.type]
    assert metrics["validation_accuracy"] >= 0.6  # 8 of 12, where chance gets 1.


def test_a_new_background_learns_rooms_and_hands_them_on(tmp_path):
    small = "model=supervector", "model.size=4", "validate=false", "data.clips=2", "data.seconds=1"
    train(tmp_path / "first", *small, "data.speakers=9", "rooms=40")
    start = f"background={tmp_path / 'first/model.safetensors'}"
    train(tmp_path / "second", *small, "data.speakers=5", "data.seed=1", start)
    first, second = (tensors(tmp_path / name)["scorer.channels"] for name in ("first", "second"))
    assert (len(first), second) == (4, first)


def test_slurm_must_launch_a_task_for_each_device(tmp_path, monkeypatch):
    slurm = {"NTASKS": "1", "JOB_NAME": "job", "PROCID": "0", "LOCALID": "0", "NODEID": "0"}
    for name, value in slurm.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    with pytest.raises(SpkidError, match="--ntasks-per-node=2"):
        train(tmp_path, "model=vq", "trainer.devices=2")


class Killed(BaseException):
    pass


@pytest.mark.parametrize(
    "recipe",
    [
        ("model=hwd_gvq", "model.size=4", "model.batch=2048"),
        ("model=pndm_gvq", "model.size=4", "model.batch=2048", "validate=false"),
        (
            "model=gmm_mmd",
            "model.size=2",
            "model.em_iterations=2",
            "model.iterations=3",
            "data.speakers=6",
            "model.shortlist=2",
            "model.competitors=1",
        ),
        ("model=supervector", "model.size=4", "background=null"),
    ],
    ids=lambda recipe: recipe[0],
)
def test_a_run_resumes_from_every_step_to_the_same_result(tmp_path, monkeypatch, recipe):
    whole = train(tmp_path / "whole", *recipe, f"cache={tmp_path / 'one'}")
    step, taken = SpeakerModule.training_step, []

    def one_step_a_life(module, *batch):
        if vars(module).get("stepped"):
            raise Killed
        module.stepped = True
        taken.append(module.progress.done)
        return step(module, *batch)

    monkeypatch.setattr(SpeakerModule, "training_step", one_step_a_life)
    for _ in range(40):
        try:
            broken = train(
                tmp_path / "broken", *recipe, f"cache={tmp_path / 'two'}", "checkpoint_seconds=0"
            )
            break
        except Killed:
            assert not (tmp_path / "broken/model.safetensors").exists()
    assert taken == list(range(len(taken)))
    assert len(taken) > 3
    assert tensors(tmp_path / "broken") == tensors(tmp_path / "whole")
    assert broken["validation_accuracy"] == whole["validation_accuracy"]


def test_a_terminated_run_does_not_pass_for_a_finished_one(tmp_path, monkeypatch):
    monkeypatch.setattr(HWD, "step", lambda *_: signal.raise_signal(signal.SIGTERM) or {})
    with pytest.raises(SystemExit) as caught:
        train(tmp_path, "model=hwd_gvq")
    assert caught.value.code == 143


def test_jobs_share_features_and_the_lbg_start(tmp_path, monkeypatch):
    alone = tmp_path / "alone"
    train(alone, "model=pndm", f"cache={alone}")
    train(tmp_path / "first", "model=vq")
    monkeypatch.delattr(Extractor, "frames")
    train(tmp_path / "resplit", "model=vq", "split.train=3", "seed=3")
    monkeypatch.setattr(LBG, "step", None)
    train(tmp_path / "second", "model=pndm")
    assert tensors(tmp_path / "second") == tensors(alone)


@pytest.mark.parametrize("sizes", [(4, 12), (8, 4), (6, 8)])
def test_a_job_takes_the_lbg_steps_of_another_size(tmp_path, monkeypatch, sizes):
    first, second = (f"model.size={size}" for size in sizes)
    alone = train(tmp_path / "alone", "model=vq", second, f"cache={tmp_path / 'one'}")
    train(tmp_path / "first", "model=vq", first, f"cache={tmp_path / 'two'}")
    step, taken = LBG.step, []
    monkeypatch.setattr(LBG, "step", lambda *given: taken.append(given[2]) or step(*given))
    after = train(tmp_path / "second", "model=vq", second, f"cache={tmp_path / 'two'}")
    assert taken == 2 * {(4, 12): [3, 4], (8, 4): [], (6, 8): [3]}[sizes]
    assert tensors(tmp_path / "second") == tensors(tmp_path / "alone")
    assert after["validation_accuracy"] == alone["validation_accuracy"]
    for tag in "train/lbg/distortion", "validation/accuracy":
        one, other = (
            [e.value for e in EventAccumulator(str(tmp_path / name)).Reload().Scalars(tag)]
            for name in ("alone", "second")
        )
        assert one == other


def test_a_sweep_decodes_once_for_all_features_that_read_alike(tmp_path, monkeypatch):
    train(tmp_path / "alone", "model=vq", "features.dim=20", f"cache={tmp_path / 'one'}")
    read, decoded = Extractor.read, []
    monkeypatch.setattr(Extractor, "read", lambda *given: decoded.append(1) or read(*given))
    monkeypatch.setattr(memo, "_audio", {})
    counts = []
    with memo.keeping_audio(True):
        for setting in "dim=30", "dim=20", "sample_rate=8000":
            cache = f"cache={tmp_path / 'two'}"
            train(tmp_path / setting, "model=vq", f"features.{setting}", cache)
            counts.append(len(decoded))
        monkeypatch.setattr(memo, "AUDIO_BYTES", 1_000_000)
        train(tmp_path / "bounded", "model=vq", "features.dim=20", f"cache={tmp_path / 'three'}")
    assert counts == [24, 24, 48]
    assert 0 < sum(speech.samples.nbytes for speech in memo._audio.values()) <= 1_000_000
    assert tensors(tmp_path / "dim=20") == tensors(tmp_path / "alone")
    assert tensors(tmp_path / "bounded") == tensors(tmp_path / "alone")


def test_a_remembered_digest_follows_an_edit_that_keeps_the_size_and_date(tmp_path, monkeypatch):
    monkeypatch.setattr(memo, "_SETTLED_SECONDS", 0.02)
    path, digests = tmp_path / "clip", []
    for content in b"one", b"two":
        path.write_bytes(content)
        os.utime(path, (0, 0))
        time.sleep(0.05)
        digests += memo.contents([path])
    monkeypatch.delattr(memo, "file_digest")
    assert digests[0] != digests[1] == memo.contents([path])[0]


def test_changed_audio_is_never_stale(tmp_path, voices):
    a, b, c = (voices[name][0] for name in list(voices)[:3])
    data = manifest(tmp_path / "list.csv", [(a, "a", "train"), ("b.wav", "b", "train")])
    results = []
    for source in b, c:
        shutil.copy(source, tmp_path / "b.wav")
        os.utime(tmp_path / "b.wav", (0, 0))
        assert train(tmp_path / "run", *data, "model=vq")["accuracy"] is None
        results.append(tensors(tmp_path / "run"))
    assert results[0]["codes"][1] != results[1]["codes"][1]


def test_a_copied_test_clip_counts_once_and_has_one_speaker(tmp_path, voices):
    a, b = (voices[name] for name in list(voices)[:2])
    rows = [(a[0], "a", "train"), (b[0], "b", "train"), (a[1], "a", "test"), (b[1], "b", "test")]
    copy, settings = shutil.copy(a[1], tmp_path), ("model=vq", "test.conditions=[clean,short]")
    data = manifest(tmp_path / "list.csv", [*rows, (copy, "a", "test")])
    assert train(tmp_path / "run", *data, *settings)["counts"]["test_clips"] == 2
    manifest(tmp_path / "list.csv", [*rows, (copy, "b", "test")])
    with pytest.raises(SpkidError, match="under another speaker"):
        train(tmp_path / "other", *data, *settings)


def test_a_model_that_was_enrolled_into_is_not_replaced(tmp_path, voices):
    train(tmp_path, "model=vq")
    with Identifier.editing(tmp_path / "model.safetensors") as identifier:
        identifier.enroll("Ada", voices["synthetic-009"])
    (tmp_path / "metrics.json").unlink()
    with pytest.raises(SpkidError, match="was enrolled into"):
        train(tmp_path, "model=pndm")
    assert "Ada" in Identifier.load(tmp_path / "model.safetensors").speakers


def test_a_full_disk_is_named_and_leaves_the_earlier_model(tmp_path, monkeypatch):
    train(tmp_path, "model=vq")
    earlier = tensors(tmp_path)

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(SpkidError, match="No space left on device"):
        train(tmp_path, "model=pndm")
    with pytest.raises(SpkidError, match=r"model\.safetensors: cannot be written: No space"):
        Identifier.load(tmp_path / "model.safetensors").save(tmp_path / "model.safetensors")
    assert tensors(tmp_path) == earlier
    assert not list(tmp_path.glob("*.part"))


def test_all_bad_files_are_listed_at_once(tmp_path, voices):
    (tmp_path / "text.wav").write_text("not audio")
    soundfile.write(tmp_path / "silent.wav", [0.0] * 16000, 16000)
    rows = [("gone.wav", "a", "train"), ("text.wav", "a", "train"), ("silent.wav", "a", "test")]
    data = manifest(tmp_path / "list.csv", [*rows, (voices["synthetic-000"][0], "a", "train")])
    with pytest.raises(SpkidError) as caught:
        train(tmp_path / "run", *data)
    assert [line.split(":")[0] for line in caught.value.args] == [
        str(tmp_path / r[0]) for r in rows
    ]


def test_a_copy_of_a_training_clip_is_not_tested(tmp_path, voices):
    original = voices["synthetic-000"][0]
    soundfile.write(tmp_path / "copy.flac", *soundfile.read(original, dtype="int16"))
    data = manifest(tmp_path / "list.csv", [(original, "a", "train"), ("copy.flac", "a", "test")])
    with pytest.raises(SpkidError, match=r"copy\.flac: copies .* both training and test"):
        train(tmp_path / "run", *data)


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("model.size=0", "model.size=0: must be"),
        ("model.size=big", "model.size=big: must be a whole number"),
        ("model.size=2048", "too little speech.*synthetic-000"),
        ("model.alpha=2", "model.alpha=2: must be"),
        ("+model.eta=0.1", "model.eta: no such setting"),
        ("model.stages=[gvq,x]", "model.stages"),
        ("features.dim=41", "features.dim=41: must be a multiple of 2"),
        ("features.sample_rate=22050", "is at 16000 Hz"),
        ("held_out=1", "held_out=1"),
        ("backend=fast", "backend=fast"),
        ("trainer.accelerator=tpu", "no device tpu"),
        ("trainer.devices=0", "trainer: "),
        ("rooms=4", "model.channels: no such setting"),
        ("+split.val=2", "split: has only"),
        ("cache=null", "cache=None: must be"),
        ("backend=triton", "does not run on"),
        ("split.train=0", "split.train=0"),
    ],
)
def test_an_impossible_setting_is_named(tmp_path, override, words):
    with pytest.raises(SpkidError, match=words):
        train(tmp_path, override)
    assert not (tmp_path / "model.safetensors").exists()
