"""What a study needs: conditions, folds, sessions, trial lists and other corpora."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from scipy.signal import welch
from support import SMALL, assert_close, spkid, spkid_train, tensors, train

from experiments import lists
from spkid_torch import MFCC, Clip, Identifier, SpeakerDataModule, SpkidError
from spkid_torch.audio.conditions import Conditions
from spkid_torch.corpora import folder, manifest
from spkid_torch.corpora.splits import split_clips
from spkid_torch.evaluation import metrics


def test_each_condition_does_what_it_says(device):
    x = torch.randn(48000, generator=torch.Generator().manual_seed(0)).to(device)
    heard = {
        n: Conditions(0.5, 10).apply(n, x, 16000, 0).cpu() for n in ("short", "noise", "telephone")
    }
    assert len(heard["short"]) == 8000
    assert np.corrcoef(x.cpu(), heard["noise"])[0, 1] ** 2 == pytest.approx(1 / 1.1, abs=0.02)
    decibels = 10 * np.log10(welch(heard["telephone"].numpy(), nperseg=320)[1])
    assert decibels[20] - 25 > max(decibels[2], decibels[85:].max())


def test_one_model_under_conditions_and_with_augmentation(tmp_path, voices):
    rooms = tmp_path / "rooms"
    rooms.mkdir()
    soundfile.write(rooms / "echo.wav", np.eye(4000)[[0, 3000]].sum(0) / 2, 16000)
    given = "data.speakers=12", "data.clips=5", "model=gmm", "model.size=16", "conditions.snr=5"
    given += "test.conditions=[clean,short,no_bass,room]", f"conditions.rooms={rooms}"
    plain, augmented = (
        train(tmp_path / str(n), *given, f"augment={a}") for n, a in enumerate(["[]", "[no_bass]"])
    )
    thin = [each["conditions"]["no_bass"]["accuracy"] for each in (plain, augmented)]
    assert thin[0] + 0.15 < min(plain["accuracy"], thin[1])
    arrays = np.load(tmp_path / "0/scores.npz")
    assert (arrays["no_bass"].argmax(1) == arrays["labels"]).mean() == thin[0]
    found = metrics.verification(*(torch.from_numpy(arrays[k]) for k in ("clean", "labels")))
    assert (plain["eer"], plain["min_dcf"]) == (found.equal_error_rate(), found.min_dcf())
    assert "gmm + no_bass" in spkid("report", tmp_path).stdout.partition("Conditions")[2]


@pytest.mark.parametrize("sessions", [1, 3, 7])
def test_folds_test_each_clip_once_and_keep_sessions_whole(sessions):
    clips = [
        Clip(Path(f"{s}/{n}"), s, str(n % sessions), "train") for s in "abc" for n in range(14)
    ]
    folds = [split_clips(clips, train=None, test=None, seed=1, folds=5, fold=n) for n in range(5)]
    assert sorted(str(c) for _, testing in folds for c in testing) == sorted(map(str, clips))
    for sides in folds if sessions > 1 else ():
        assert not set.intersection(*({(c.speaker, c.session) for c in side} for side in sides))


def test_validation_holds_out_whole_sessions(tmp_path, voices):
    for name in "synthetic-000", "synthetic-001":
        for n, path in enumerate(voices[name]):
            (place := tmp_path / name / "abab"[n % 2]).mkdir(parents=True, exist_ok=True)
            shutil.copy(path, place)
    (data := SpeakerDataModule(tmp_path)).setup()
    fitted, validation = data.divide()
    sessions = data.corpus.speech.frames.values.view(4, -1)
    for part in fitted, validation:
        assert all(
            any(own.flatten().equal(s) for s in sessions) for own in part.by_speaker.unpack()
        )


def test_a_pattern_brief_clips_and_bad_ones(tmp_path, voices):
    (digits := tmp_path / "digits").mkdir()
    for name, paths in zip(["jackson", "theo_b"], voices.values(), strict=False):
        for n, path in enumerate(paths):
            samples = soundfile.read(path)[0][8000:][: 3000 if n == 7 else None]
            soundfile.write(digits / f"{n}_{name}_32.wav", samples, 16000)
    assert {c.speaker for c in folder.read(digits, r"\d_(?P<speaker>.+)_\d+")} == {
        "jackson",
        "theo_b",
    }
    (digits / "9_jackson_32.wav").write_text("broken")
    given = "data=folder", "data.path=digits", "data.pattern={digit}_{speaker}_32", "model=vq"
    done = spkid_train(tmp_path, *given, "shortest=0.1", "skip_bad=true")
    assert "Skipped 1 unusable" in done.stderr
    (run,) = tmp_path.glob("outputs/vq-S16-D40-digits-seed0-*")
    assert "9_jackson" in (run / "skipped.csv").read_text()
    brief = soundfile.read(voices["synthetic-000"][0])[0][9000:11500], 16000
    evaluation = Identifier.load(run / "model.safetensors").evaluate(
        {"jackson": [brief, "gone.wav"]}, skip_bad=True
    )
    assert (evaluation.figures["clips"], "gone.wav" in evaluation.warnings[0]) == (1, True)
    with pytest.raises(SpkidError, match="does not match"):
        folder.read(digits, "{speaker}-{take}")


def test_lfccs_and_filter_banks(tmp_path):
    tone = torch.sin(2 * torch.pi * 6000 / 16000 * torch.arange(8000))
    banks = MFCC(dim=15, derivatives=0, dct=False, linear=True, mean_removal=0.0)([tone])
    assert banks.values.mean(0).argmax() == 11  # Centres are 500 Hz apart.
    for name in "lfcc", "fbank":
        assert (
            train(tmp_path, *SMALL, "model=gmm", f"features={name}", "validate=false")["accuracy"]
            >= 0.5
        )
    assert len(tensors(tmp_path)["origin"]) == 80


def test_voxceleb_and_kaldi_trials(tmp_path, voices, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (identifier := Identifier.create()).save("m")
    files = {f"{name}-{n}": voices[name][n] for name in list(voices)[:3] for n in range(3)}
    root = voices["synthetic-000"][0].parents[1]
    pairs = [(a, b, a[:-2] == b[:-2]) for a in files for b in files if a < b]
    lines = [
        f"{same:d} {files[a].relative_to(root)} {files[b].relative_to(root)}\r\n"
        for a, b, same in pairs
    ]
    Path("vox.txt").write_text("".join(lines), "utf-8-sig")
    Path("kaldi").write_text(
        "".join(f"{a} {b} {'non' * (not same)}target\n" for a, b, same in pairs)
    )
    Path("wav.scp").write_text("".join(f"{key} {path}\n" for key, path in files.items()))
    Path("utt2spk").write_text("".join(f"{key} {key[:-2]}\n" for key in files))
    vox, kaldi = (
        json.loads(spkid("trials", "m", *x, "--json").stdout)
        for x in (["vox.txt", "--root", root], ["kaldi"])
    )
    assert vox | {"path": 0} == kaldi | {"path": 0}
    assert (vox["recordings"], vox["eer"] < 0.3, vox["min_cllr"] <= vox["cllr"]) == (9, True, True)
    first, second, score = Path("kaldi.scores").read_text().splitlines()[0].split()
    identifier.enroll("A", files[first])
    assert_close(identifier.score(files[second])[0, 0], float(score), 1e-3)
    Path("bad").write_text("1 a b\nmaybe a b\n")
    assert "line 2" in spkid("trials", "m", "bad").stderr


def test_holm_and_cllr():
    assert metrics.holm([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])
    targets = torch.tensor([False, False, False, True])
    assert metrics.cllr(torch.full((4,), 0.5), targets) == 1
    for scores, least in (torch.arange(4.0), 0), (torch.zeros(4), 1):
        assert metrics.cllr(metrics.best_calibrated(scores, targets), targets) == pytest.approx(
            least
        )


def test_the_lists_are_cut_from_librispeech(tmp_path, voices, monkeypatch):
    for speaker, paths in enumerate(list(voices.values())[:4], 1):
        for n in range(14):
            (place := tmp_path / f"from/dev-clean/{speaker}/{n // 10}").mkdir(
                parents=True, exist_ok=True
            )
            soundfile.write(place / f"{speaker}-{n // 10}-{n}.flac", *soundfile.read(paths[n % 8]))
    monkeypatch.setattr(lists, "LISTED", 2)
    lists.main(tmp_path / "from", tmp_path / "to")
    clips = manifest.read(tmp_path / "to/libri-cross.csv")
    assert (len(clips), {(c.session, c.split) for c in clips}) == (
        24,
        {("0", "train"), ("1", "test")},
    )
    assert {clip.speaker for clip in folder.read(tmp_path / "to/strangers")} == {"3", "4"}
