import filecmp
import json
import os
import shutil
import subprocess
import sys

import pytest
from support import assert_close, command_line, spkid, train

from spkid_torch import Identifier
from spkid_torch.files import read_csv


@pytest.fixture(scope="module")
def home(tmp_path_factory, voices):
    """Folders of enrolled voices, their other clips and strangers, and a model of the first."""
    root = tmp_path_factory.mktemp("home")
    for number, paths in enumerate(voices.values()):
        for index, path in enumerate(paths if number < 4 else paths[:2]):
            part = "strangers" if number >= 4 else "voices" if index < 6 else "later"
            target = root / part / f"person {number}" / path.name
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, target)
    assert (
        "24 clips of person 0, person 1"
        in spkid("enroll", root / "team.safetensors", root / "voices").stdout
    )
    return root


@pytest.fixture
def team(home, tmp_path):
    return shutil.copy(home / "team.safetensors", tmp_path)


def objects(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_json_has_an_object_for_each_input_and_nothing_else(trained, voices):
    files = [str(voices["synthetic-001"][7]), "gone.wav", str(voices["synthetic-002"][7])]
    result = spkid("identify", trained("gmm"), *files, "--json")
    first, bad, last = objects(result)
    assert result.exit_code == 2
    assert [each["path"] for each in (first, bad, last)] == files
    assert list(first) == [
        "path",
        "speaker",
        "score",
        "threshold",
        "probability",
        "several_voices",
        "candidates",
    ]
    assert list(bad) == ["path", "error"]
    assert last["candidates"][0] == {"speaker": "synthetic-002", "score": last["score"]}
    assert "closed set" in result.stderr
    assert "synthetic voices" in result.stderr


def test_an_empty_folder_does_not_stop_the_rest(home, team, tmp_path):
    (tmp_path / "empty").mkdir()
    bad, *good = objects(spkid("identify", team, tmp_path / "empty", home / "later", "--json"))
    assert ("no recording" in bad["error"], len(good)) == (True, 8)


def test_a_recording_is_not_taken_for_the_model(home, tmp_path):
    forgotten = spkid("enroll", "--name", "Ada", tmp_path / "new.wav", home / "later")
    assert "give the model file first" in forgotten.stderr
    assert not list(tmp_path.iterdir())


def test_strangers_are_unknown(home, team):
    result = spkid("identify", team, home / "strangers", "--json")
    assert (result.exit_code, result.stderr) == (0, "")
    names = [each["speaker"] for each in objects(result)]
    assert len(names) == 52
    assert [name is None for name in names] == [
        each["score"] <= each["threshold"] for each in objects(result)
    ]
    lines = spkid("identify", team, home / "strangers", "--false-accept", 0.9).stdout.splitlines()
    assert sum(": unknown" in line for line in lines) < names.count(None)


def test_verify_answers_by_exit_status(home, team):
    clip = home / "later/person 1/007.wav"
    results = [spkid("verify", team, name, clip) for name in ("person 1", "person 2", "nobody")]
    assert [result.exit_code for result in results] == [0, 1, 2]
    assert [result.stdout.split(":")[0] for result in results] == ["accept", "reject", ""]
    assert objects(spkid("verify", team, "person 1", clip, "--json"))[0]["accepted"] is True


def test_the_timeline_as_text_json_and_rttm(home, trained):
    clip, model = home / "later/person 1/007.wav", trained("gmm")
    assert spkid("identify", model, clip, "--timeline").stdout.split()[-3:] == [
        "0.00",
        "3.00",
        "synthetic-001",
    ]
    good, bad = objects(spkid("identify", model, clip, "gone.wav", "--timeline", "--json"))
    assert (good["turns"][0]["end"], bad["path"]) == (3, "gone.wav")
    rttm = spkid("identify", model, clip, "--timeline", "--rttm").stdout
    assert rttm == "SPEAKER 007 1 0.00 3.00 <NA> <NA> synthetic-001 <NA> <NA>\n"


def test_no_two_files_or_speakers_print_alike(tmp_path, voices, monkeypatch):
    monkeypatch.chdir(tmp_path)
    files = "a/1.wav", "b/1.wav", "b/1.WAV"
    for name, paths, file in zip(
        ["Ann Lee", "Ann_Lee", "unknown"], voices.values(), files, strict=False
    ):
        for index, target in enumerate([file, *(f"voices/{name}/{n}.wav" for n in range(5))]):
            (tmp_path / target).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(paths[index], target)
    train(
        tmp_path, "data=folder", "data.path=voices", "model=gmm", "split.test=0", "validate=false"
    )
    lines = spkid("identify", "model.safetensors", *files, "--rttm").stdout.splitlines()
    told = {(line.split()[1], line.split()[7]) for line in lines}
    assert told == {("a_1", "Ann_Lee_2"), ("b_1", "Ann_Lee"), ("b_1_2", "unknown_2")}
    assert ": unknown (enrolled)  (" in spkid("identify", "model.safetensors", files[2]).stdout


def test_standard_input_and_a_latin_1_folder(home, tmp_path):
    model, clip = tmp_path / os.fsdecode(b"caf\xe9/m.safetensors"), home / "later/person 1/007.wav"
    environment = os.environ | {"PYTHONIOENCODING": "utf-8:strict"}
    for arguments in ["enroll", model, "--name", "Ada", "-"], ["identify", model, "-"]:
        line = command_line("spkid", *arguments)
        done = subprocess.run(line, input=clip.read_bytes(), capture_output=True, env=environment)
        assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(b"-: Ada")


def test_evaluate_names_and_writes_its_scores(home, team, tmp_path):
    result = spkid("evaluate", team, home / "later", "--scores", tmp_path / "scores.csv")
    assert "normalised: S-norm" in result.stdout
    rows = read_csv(tmp_path / "scores.csv")
    expected = Identifier.load(team).score([row[0] for row in rows], normalised=True)
    assert_close([list(map(float, row[2:])) for row in rows], expected)
    assert len(rows) == 8


def test_calibrate_evaluate_info_and_remove(home, team, tmp_path):
    strangers = "--strangers", home / "strangers"
    assert spkid("calibrate", team, *strangers, "--false-accept", 0.1).exit_code == 0
    result = spkid("evaluate", team, home / "later", *strangers, "--json")
    (figures,) = objects(result)
    assert figures["clips"] == 8
    assert figures["strangers_accepted"] == pytest.approx(0.1, abs=0.03)
    assert "flatters" in result.stderr
    assert {path.name for path in (tmp_path / "team-evaluation").iterdir()} > {"det.png", "cmc.png"}
    assert "minDCF" in spkid("evaluate", team, home / "later").stdout
    assert spkid("remove", team, "person 0").exit_code == 0
    assert "(calibrated), for 10% of strangers" in spkid("info", team).stdout
    assert "built in" in spkid("calibrate", team, "--reset").stdout
    (facts,) = objects(spkid("info", team, "--json"))
    assert [(each["name"], each["clips"]) for each in facts["speakers"]] == [
        (f"person {i}", 6) for i in (1, 2, 3)
    ]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("identify gone.safetensors later", "gone.safetensors: cannot be read"),
        ("identify voices later", "voices: is a folder"),
        ("identify TEAM later --device tpu", "no device tpu"),
        ("enroll TEAM gone", "gone: cannot be read"),
        ("enroll TEAM CLIP", "with --name"),
        ("enroll TEAM --name= CLIP", "name is empty"),
        ("evaluate TEAM voices", "trained on this audio"),
        ("evaluate TEAM strangers", "not enrolled: person 10"),
        ("calibrate TEAM --strangers later", "needs 19"),
        ("remove TEAM nobody", "nobody is not enrolled"),
        ("remove gone/a.safetensors nobody", "no such file"),
        ("enroll TEAM --name Unknown CLIP", "what strangers are called"),
        ("identify TEAM CLIP --false-accept 5e-324", "from 1e-9"),
        ("evaluate TEAM later --scores TEAM", "holds no scores"),
        ("enroll TEAM later/none", "cannot be read"),
    ],
)
def test_a_mistake_is_one_line_and_changes_nothing(home, team, monkeypatch, arguments, words):
    monkeypatch.chdir(home)
    known = {"TEAM": team, "CLIP": "later/person 1/007.wav"}
    result = spkid(*(known.get(word, word) for word in arguments.split()))
    assert result.exit_code == 2
    assert words in result.stderr
    assert result.stderr.count("\n") == 1
    assert filecmp.cmp(team, home / "team.safetensors", shallow=False)


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        ("--help", "torch numpy"),
        ("identify team.safetensors CLIP", "lightning hydra numba av scipy matplotlib"),
    ],
)
def test_commands_import_only_what_they_need(home, arguments, unwanted):
    words = [{"CLIP": "later/person 1/007.wav"}.get(word, word) for word in arguments.split()]
    code = f"""
import sys
from spkid_torch.cli import main
main({words}, standalone_mode=False)
sys.exit(" ".join(sys.modules.keys() & {unwanted.split()}) or 0)
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=home, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
