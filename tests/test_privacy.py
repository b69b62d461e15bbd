"""Who can read what is written, and what `remove` leaves."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
from support import spkid

from spkid_torch import Identifier
from spkid_torch.files import atomic

NAME = "synthetic-001"


def holding(folder, text):
    return [f.name for f in folder.rglob("*") if f.is_file() and text.encode() in f.read_bytes()]


def test_a_new_model_is_private_and_an_old_one_keeps_its_mode(tmp_path, voices):
    path = tmp_path / "team.safetensors"
    spkid("enroll", path, "--name", "Ada", voices[NAME][0])
    assert path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o640)
    spkid("enroll", path, "--name", "Ada", voices[NAME][1])
    assert path.stat().st_mode & 0o777 == 0o640


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_an_edit_by_root_keeps_the_owner(tmp_path, trained):
    path = shutil.copy(trained("gmm"), tmp_path)
    os.chown(path, 1234, 4321)
    assert spkid("remove", path, NAME).exit_code == 0
    assert {(each.stat().st_uid, each.stat().st_gid) for each in tmp_path.iterdir()} == {
        (1234, 4321)
    }


@pytest.mark.parametrize("recipe", ["pndm_gvq", "supervector"])
def test_a_removed_name_is_nowhere_in_a_runs_folder(tmp_path, trained, recipe):
    shutil.copytree(trained(recipe).parent, tmp_path, dirs_exist_ok=True)
    (tmp_path / "train.log").write_text(f"Only the telephone band is in /{NAME}/a.wav\nDone\n")
    assert len(holding(tmp_path, NAME)) == 3
    assert "trained on their speech" in spkid("remove", tmp_path / "model.safetensors", NAME).stderr
    assert holding(tmp_path, NAME) == []
    assert (tmp_path / "train.log").read_text() == "Done\n"
    assert "predictions.csv" in holding(tmp_path, "synthetic-002")
    assert spkid("report", tmp_path).exit_code == 0


def test_the_people_of_a_background_are_shown_and_can_be_removed(tmp_path, trained, voices):
    path, base = tmp_path / "team.safetensors", trained("supervector")
    spkid("enroll", path, "--background", base, "--name", "Ada", *voices["synthetic-010"])
    assert NAME in spkid("info", path).stdout
    size = len(Identifier.load(path).model.cohort)
    assert spkid("remove", path, NAME).exit_code == 0
    assert holding(tmp_path, NAME) == []
    assert len(Identifier.load(path).model.cohort) == size - 1
    others = json.loads(spkid("info", path, "--json").stdout)["others"]
    assert others == ["synthetic-000", "synthetic-002", "synthetic-003"]


def test_removal_deletes_a_killed_save_but_not_one_under_way(tmp_path, trained):
    path = shutil.copy(trained("gmm"), tmp_path)
    code = f"""
import os
from spkid_torch.files import atomic
with atomic("{path}") as file:
    file.write(open("{path}", "rb").read())
    file.flush()
    os.kill(os.getpid(), 9)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL
    assert len(holding(tmp_path, NAME)) == 2
    with atomic(tmp_path / "other") as file:
        file.write(b"another's work")
        file.flush()
        spkid("remove", path, NAME)
    assert holding(tmp_path, NAME) == []
    assert (tmp_path / "other").read_bytes() == b"another's work"
