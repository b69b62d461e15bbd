"""Faults that reviews have found, each in the way that it showed."""

import re
from collections import Counter
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import soundfile
import soxr
import torch
from click.testing import CliRunner
from support import ROOT, assert_close, spkid, train

from spkid_torch import MFCC, Identifier, SpeakerDataModule, SpkidError, cli, fit, weights
from spkid_torch.audio.clips import Clip
from spkid_torch.audio.speech import load_speech
from spkid_torch.corpora import librispeech
from spkid_torch.diarization import Turn
from spkid_torch.files import read_csv
from spkid_torch.report import plots, tables
from spkid_torch.report.outside import outside_run
from spkid_torch.report.runs import read_runs
from spkid_torch.report.sweep import Sweep

QUICK = {"size": 4, "device": "cpu"}


@pytest.fixture
def three(voices):
    return {name: voices[name] for name in list(voices)[:3]}


def samples(path):
    return soundfile.read(path, dtype="float32")[0]


def test_a_kaldi_speaker_is_enrolled_without_the_tested_utterances(tmp_path, three):
    paths, identifier = three["synthetic-000"], Identifier.create()
    (tmp_path / "wav.scp").write_text("".join(f"u{n} {paths[n]}\n" for n in range(3)))
    (tmp_path / "utt2spk").write_text("u0 a\nu1 a\nu2 a\n")
    (listed := tmp_path / "trials").write_text("a u1 target\na u2 target\n")
    identifier.enroll("a", paths[0])
    assert_close(
        identifier.trials(listed, tmp_path).scores, identifier.score(paths[1:3])[:, 0], 1e-3
    )
    listed.write_text("a u0 target\na u1 target\na u2 target\n")
    with pytest.raises(SpkidError, match="none is left to enrol"):
        identifier.trials(listed, tmp_path)


def test_a_trial_with_a_call_is_scored_as_identify_scores_it(tmp_path, three):
    (first, second, *_), identifier = three["synthetic-000"], Identifier.create()
    soundfile.write(
        call := tmp_path / "call.wav", soxr.resample(samples(second), 16000, 8000), 8000
    )
    (listed := tmp_path / "trials").write_text(f"{first} {call}\n{first} {second}\n")
    identifier.enroll("a", first)
    assert_close(identifier.trials(listed).scores, identifier.score([call, second])[:, 0], 1e-3)


def test_fit_names_clips_as_it_is_told(three):
    named = {f"new {name}": list(map(Clip, paths)) for name, paths in three.items()}
    assert fit(named, "vq", **QUICK).speakers == list(named)


def test_a_trained_clip_is_not_said_to_be_removed_by_its_id(pretrained, three):
    identifier = fit({k: v[:2] for k, v in three.items()}, "campplus", backend="torch")
    identifier.enroll("synthetic-000", three["synthetic-000"][2])
    trained, _, added = identifier.info()["speakers"][0]["ids"]
    with pytest.raises(SpkidError, match="give the recording itself"):
        identifier.remove_clip(trained)
    identifier.remove_clip(added)
    assert identifier.info()["speakers"][0]["clips"] == 2


def test_a_stream_listens_to_its_channel_in_chunks_of_one_sample(people):
    identifier, speech = Identifier.create(), samples(people[0][5])
    identifier.enroll("Ada", people[0][:3])
    stereo, events = np.stack([0 * speech, speech], 1), []
    for channel, chunks in (None, [speech]), (1, [*stereo[:2000, None], stereo[2000:]]):
        stream = Identifier(identifier.stored, channel=channel).stream()
        events.append([event for chunk in chunks for event in stream.feed(chunk)] + stream.close())
    assert events[0] == events[1] != []


def test_a_channel_with_only_a_click_has_no_turns(people):
    speech = samples(people[0][0])
    stereo = np.stack([speech, np.pad(speech[8000:8800], (0, len(speech) - 800))], 1)
    turns = Identifier.create().diarize([stereo], 16000, per_channel=True)
    assert {turn.channel for turn in turns} == {0}


def test_overlapping_segments_are_never_on_both_sides(tmp_path, three):
    rows = [
        f"{paths[0]},{name},{side}\n"
        for name, paths in three.items()
        for side in ("train,0,2", "test,1,2.5")
    ]
    (listed := tmp_path / "list.csv").write_text("path,speaker,split,start,end\n" + "".join(rows))
    (identifier := Identifier.create()).enroll(listed)
    for measure in identifier.evaluate, lambda path: SpeakerDataModule(path, test=path):
        with pytest.raises(SpkidError, match="in both training and test"):
            measure(listed)


def test_a_backgrounds_own_clips_are_not_tested(tmp_path, three):
    fit(three, "supervector", background=None, **QUICK).save(base := tmp_path / "base")
    (identifier := Identifier.create(base)).enroll({k: v[:2] for k, v in three.items()})
    identifier.save(tmp_path / "team")
    with pytest.raises(SpkidError, match="was trained on this audio"):
        Identifier.load(tmp_path / "team").evaluate({k: v[2:] for k, v in three.items()})
    with pytest.raises(SpkidError, match="background was trained on this audio"):
        fit(SpeakerDataModule(three, test=2), "supervector", background=base, **QUICK)


def test_a_calibrated_codebook_gives_thresholds_for_its_scores_until_replaced(three, voices):
    identifier = fit({k: v[:4] for k, v in three.items()}, "vq", **QUICK)
    strangers = [path for name in list(voices)[3:8] for path in voices[name]]
    identifier.calibrate(strangers, false_accept=0.2)
    matches = identifier.identify(strangers)
    assert [m.score > m.threshold for m in matches] == [m.speaker is not None for m in matches]
    assert any(match.speaker for match in matches)
    outcome = identifier.enroll("synthetic-000", three["synthetic-000"][4:], replace=True)
    assert "calibrate again" in outcome.warnings[0]


def test_calibrating_on_calls_says_that_wideband_is_not(three, voices):
    (identifier := Identifier.create()).enroll({k: v[:3] for k, v in three.items()})
    calls = [soxr.resample(samples(path), 16000, 8000) for path in voices["synthetic-009"]]
    assert "stays the built-in" in identifier.calibrate(calls, 8000, false_accept=0.2)[-1]


def test_a_download_that_breaks_off_gives_the_supervector(tmp_path, monkeypatch):
    response = mock.MagicMock()
    response.__enter__().read.side_effect = [b"begun", TimeoutError("timed out")]
    response.__exit__.return_value = False
    monkeypatch.setattr(weights, "urlopen", lambda *_, **__: response)
    monkeypatch.setenv("SPKID_WEIGHTS", str(tmp_path))
    monkeypatch.setenv("SPKID_OFFLINE", "0")
    assert Identifier.create().info()["kind"] == "supervectors"
    assert not list(tmp_path.iterdir())


def test_a_run_knows_its_settings_and_its_sounds(tmp_path):
    (sounds := tmp_path / "sounds").mkdir()
    given = "model=vq", "validate=false", "test.conditions=[noise]", f"conditions.sounds={sounds}"
    runs = []
    for seed in 0, 1:
        soundfile.write(sounds / "a.wav", np.random.default_rng(seed).normal(0, 0.1, 8000), 16000)
        runs.append(train(tmp_path / "run", *given, "shortest=0.5"))
    assert runs[0]["fingerprint"] != runs[1]["fingerprint"]
    assert runs[0]["settings"]["shortest"] == 0.5


def test_copies_of_a_clip_stay_on_one_side_of_validation(three):
    twice = {name: [samples(path) for path in paths[:3] * 2] for name, paths in three.items()}
    (data := SpeakerDataModule(twice, features=MFCC(), sample_rate=16000)).setup()
    fitted, held = ({float(c[0, 0]) for c in side.frames.unpack()} for side in data.divide())
    assert held
    assert not fitted & held


def test_a_runs_files_follow_a_new_name(tmp_path):
    train(tmp_path, "model=vq", "validate=false")
    model, names = tmp_path / "model.safetensors", []
    for words in ("rename", model, "synthetic-000", "Ada"), ("remove", model, "Ada"):
        assert spkid(*words).exit_code == 0
        names.append(Counter(row[1] for row in read_csv(tmp_path / "predictions.csv")))
    assert names[0]["Ada"] == names[1]["(removed)"] > 0
    assert "synthetic-000" not in Path(tmp_path, "predictions.csv").read_text()


def test_a_clip_is_removed_by_the_channel_that_was_enrolled(tmp_path, three):
    (first, second, *_), model = three["synthetic-000"], tmp_path / "m"
    stereo = np.stack([samples(first)[:32000], samples(second)[:32000]], 1)
    soundfile.write(clip := tmp_path / "two.wav", stereo, 16000)
    spkid("enroll", model, "--name", "Ada", first)
    spkid("enroll", model, "--name", "Ada", clip, "--channel", 1)
    assert spkid("remove", model, "--clip", clip, "--channel", 1).exit_code == 0
    assert Identifier.load(model).info()["speakers"][0]["clips"] == 1


def test_turns_that_overlap_are_enrolled_once(people):
    identifier, path = Identifier.create(), people[0][0]
    identifier.enroll_turns("Ada", path, [Turn(0, 2, None, None), Turn(1, 2.5, None, None)])
    assert 2.2 < identifier.info()["speakers"][0]["seconds"] <= 2.5
    with pytest.raises(SpkidError, match="none of this recording"):
        identifier.enroll_turns("Ada", path, [Turn(50, 60, None, None)])


def test_times_do_not_drift_where_a_block_is_not_10_ms():
    noise = torch.randn(60 * 22050, generator=torch.Generator().manual_seed(0))
    assert load_speech((noise, 22050), 22050).blocks[-1] in (5998, 5999)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Two folds of one method, a plain run of another, and an oracle's scores as rows."""
    folder, rows = tmp_path_factory.mktemp("study"), {}
    common = "model.size=2", "logger=none", "validate=false"
    for fold in 0, 1:
        train(folder / str(fold), "model=vq", *common, "split.folds=2", f"split.fold={fold}")
        for path, name, *_ in read_csv(folder / f"{fold}/predictions.csv"):
            rows[path] = [path, name, *(f"{int(name[-1]) == n:d}.5" for n in range(4))]
    train(folder / "plain", "model=pndm", *common)
    return folder, [["path", "speaker", *(f"synthetic-00{n}" for n in range(4))], *rows.values()]


def compared(folder, name, rows, delimiter=","):
    (listed := folder / "s.csv").write_text("".join(f"{delimiter.join(r)}\n" for r in rows))
    runs, _ = read_runs(folder)
    return tables.methods(Sweep([*runs, outside_run(name, listed, runs)])).rows


@pytest.mark.parametrize("delimiter", [",", ";", "\t", " , "])
def test_other_runs_and_systems_take_no_fold_from_a_method(study, delimiter):
    folder, rows = study
    found = compared(folder, "oracle", [[*row[::-1], ""] for row in rows], delimiter)
    assert {row[0]: row[1] for row in found} == {"vq": 2, "pndm": 1, "oracle": 1}
    assert next((row[2], row[8]) for row in found if row[0] == "oracle") == (100, None)


def test_an_outside_system_must_do_the_same_task(study):
    folder, rows = study
    for name, given, words in [
        ("vq", rows, "is a method here"),
        ("x", rows[:-1], "lacks the test clips"),
        ("x", [row[:-1] for row in rows], "no column of scores for synthetic-003"),
        ("x", [*rows[:-1], [*rows[-1][:-1], "inf"]], "line 25: 'inf' is no score"),
    ]:
        with pytest.raises(SpkidError, match=words):
            compared(folder, name, given)


def test_each_level_of_noise_has_its_own_row_and_point(tmp_path):
    common = "model=vq", "logger=none", "validate=false", "test.conditions=[noise]"
    runs = [train(tmp_path / str(snr), *common, f"conditions.snr={snr}") for snr in (-20, 100)]
    expected = [100 * run["conditions"]["noise"]["accuracy"] for run in runs]
    sweep = Sweep(read_runs(tmp_path)[0])
    assert expected[0] < expected[1]
    assert [row[3] for row in tables.conditions(sweep).rows] == expected
    figure = plots.of_sweep(sweep)["Accuracy over conditions.snr, noise"]
    assert figure.axes[0].lines[0].get_ydata().tolist() == expected


def test_results_replace_only_results(tmp_path, three):
    (identifier := Identifier.create()).enroll({k: v[:1] for k, v in three.items()})
    identifier.save(model := tmp_path / "m")
    first, second, *_ = three["synthetic-000"]
    (listed := tmp_path / "list.csv").write_text(f"path,speaker\n{second},synthetic-000\n")
    (other := tmp_path / "other.csv").write_text("path,speaker,end\na.wav,Ada,1.5\n")
    (trials := tmp_path / "trials").write_text(f"{first} {second}\n")
    for words in ("evaluate", model, listed, "--scores"), ("trials", model, trials, "--out"):
        outs = model, listed, other, trials, tmp_path / words[0][:3], tmp_path / words[0][:3]
        assert [spkid(*words, out).exit_code for out in outs] == [2, 2, 2, 2, 0, 0]
    listening = CliRunner().invoke(cli.main, ["listen", str(model)], input=first.read_bytes())
    assert (listening.exit_code, "pipe raw" in listening.stderr) == (2, True)


def test_no_corpus_is_downloaded_offline(tmp_path, monkeypatch):
    monkeypatch.setattr(librispeech, "_download", lambda *_: pytest.fail("it downloaded"))
    with pytest.raises(SpkidError, match="SPKID_OFFLINE"):
        librispeech.read(tmp_path, download=True)


def test_the_demo_names_every_clip(tmp_path):
    (settings,) = re.findall(r"spkid-train (.*) hydra.run", (ROOT / "Makefile").read_text())
    assert train(tmp_path, *settings.split(), "validate=false", "logger=none")["accuracy"] == 1


def test_an_interrupt_is_no_rejection(monkeypatch):
    monkeypatch.setattr(Identifier, "load", mock.Mock(side_effect=KeyboardInterrupt))
    assert spkid("verify", "model", "Ada", "a.wav").exit_code == 130
