"""Training under Slurm's variables, with stand-ins for its commands."""

import os
import re
import signal
from contextlib import suppress

import lightning as L
import pytest
from support import ROOT, SMALL, spkid_train, tensors, train

from spkid_torch.gmm.em import EM

RECIPE = "model=gmm_mmd", "model.size=2", "model.em_iterations=4", "model.iterations=2"
RUN = *SMALL, *RECIPE, "trainer.accelerator=cpu", "hydra.run.dir=run", "checkpoint_seconds=0"


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    (folder := tmp_path / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def write(name, script):
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o700)

    return write


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    train(folder := tmp_path_factory.mktemp("whole"), *RECIPE)
    return tensors(folder)


@pytest.fixture
def slurm(monkeypatch, whole):
    values = {"JOB_ID": 77, "JOB_NAME": "job", "NTASKS": 1, "PROCID": 0, "LOCALID": 0, "NODEID": 0}
    for name, value in values.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))


def during_em(monkeypatch, action):
    """Act once, in the middle of the first EM stage."""
    step, pending = EM.step, [action]

    def interrupted(stage, training, index):
        if index == 2 and pending:
            pending.pop()()
        return step(stage, training, index)

    monkeypatch.setattr(EM, "step", interrupted)


@pytest.mark.parametrize("job", ["77", "70_7"])
def test_a_requeued_job_resumes_to_the_same_model(
    tmp_path, monkeypatch, stand_in, slurm, whole, job
):
    for name, value in zip(["JOB", "TASK"], job.split("_") * ("_" in job), strict=False):
        monkeypatch.setenv(f"SLURM_ARRAY_{name}_ID", value)
    stand_in("scontrol", f'echo "$@" >> {tmp_path}/asked')
    during_em(monkeypatch, lambda: [*map(signal.raise_signal, (signal.SIGUSR1, signal.SIGTERM))])
    assert spkid_train(tmp_path, *RUN).returncode == 143
    assert (tmp_path / "asked").read_text() == f"requeue {job}\n"
    assert not (tmp_path / "run/model.safetensors").exists()
    again = spkid_train(tmp_path, *RUN)
    assert (again.returncode, "Resuming after step" in again.stderr) == (0, True)
    assert tensors(tmp_path / "run") == whole


def test_a_job_that_cannot_be_requeued_goes_on(tmp_path, monkeypatch, stand_in, slurm, whole):
    stand_in("scontrol", "exit 1")
    during_em(monkeypatch, lambda: signal.raise_signal(signal.SIGUSR1))
    assert "could not be requeued" in spkid_train(tmp_path, *RUN).stderr
    assert tensors(tmp_path / "run") == whole
    assert not list(tmp_path.rglob("*.ckpt"))


def test_lightnings_own_requeue_checkpoints_are_never_loaded(tmp_path, slurm, whole):
    for folder in tmp_path, tmp_path / "run":
        folder.mkdir(exist_ok=True)
        (folder / "hpc_ckpt_1.ckpt").write_text("another job's")
    assert spkid_train(tmp_path, *RUN).returncode == 0
    assert tensors(tmp_path / "run") == whole


def test_a_trainer_that_stops_early_saves_no_model(tmp_path, monkeypatch, whole):
    fit, trainers = L.Trainer.fit, []
    monkeypatch.setattr(L.Trainer, "fit", lambda t, *a, **k: trainers.append(t) or fit(t, *a, **k))
    during_em(monkeypatch, lambda: setattr(trainers[0], "should_stop", True))
    stopped = spkid_train(tmp_path, *RUN)
    assert (stopped.returncode, "before its last step" in stopped.stderr) == (1, True)
    assert not (tmp_path / "run/model.safetensors").exists()
    assert spkid_train(tmp_path, *RUN).returncode == 0
    assert tensors(tmp_path / "run") == whole


def test_the_manuals_command_asks_for_a_gpu_and_hours(tmp_path, stand_in):
    stand_in("srun", "exit 1")
    stand_in("sbatch", f'cp "$1" {tmp_path}/script; exit 1')
    manual = (ROOT / "docs/training.md").read_text(encoding="utf-8")
    (arguments,) = re.findall(r"`(-m hydra/launcher=submitit_slurm.*?)`", manual)
    with suppress(RuntimeError):  # The stand-in declines the job.
        spkid_train(tmp_path, *arguments.split())
    asked = dict(re.findall(r"#SBATCH --(.*)=(.*)", (tmp_path / "script").read_text()))
    assert asked["gpus-per-node"] == "1"
    assert int(asked["time"]) >= 8 * 60
