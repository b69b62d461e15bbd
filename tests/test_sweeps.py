"""`spkid-train` as users launch it: sweeps, launchers, ranks and signals."""

import json
import os
import socket
import subprocess
import time

import pytest
import torch
from support import SMALL, assert_close, command, command_line, spkid, spkid_train, train

from spkid_torch import storage

pytestmark = pytest.mark.usefixtures("warm")


def finished(folder):
    return {p.parent: json.loads(p.read_text()) for p in sorted(folder.rglob("metrics.json"))}


def sweep(folder, *arguments, **options):
    done = command("spkid-train", "-m", *SMALL, *arguments, cwd=folder, **options)
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr
    return done


def model_in(folder):
    return storage.load(folder / "model.safetensors").model


def means_in(folder):
    return getattr(model := model_in(folder), "encoder", model).means


def test_each_method_runs_once_over_the_settings_that_it_has(tmp_path):
    grid = "model=vq,gvq,gmm_mmd", "model.alpha=0.08,0.2", "model.eta=0.01,0.1"
    quick = "model.size=2", "model.batch=2048", "model.mmd.floor=0.2", "rehearse=false"
    done = spkid_train(tmp_path, "-m", *SMALL, *grid, *quick)
    assert done.returncode == 0, done.stderr
    assert "Launching 5 jobs" in done.stdout
    models = [run["settings"]["model"] for run in finished(tmp_path).values()]
    assert sorted((m["name"], m.get("alpha"), m.get("eta")) for m in models) == [
        *(("gmm_mmd", None, eta) for eta in (0.01, 0.1)),
        *(("gvq", alpha, None) for alpha in (0.08, 0.2)),
        ("vq", None, None),
    ]
    assert "model.eta" in spkid("report", tmp_path).stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("model=vq,gvq model.eta=0.1,1", "model.eta: no such setting in any method"),
        ("model=gmm model.em.flor=0.1,1", "model.em.flor: no such setting in any method"),
        ("model=vq,gvq model.alpha=0.1,7", "model.alpha=7: must be"),
        ("model=vq,gmm features.dim=36,40", "features.dim=40: must be"),
        ("model=hwd model.c=paper model.size=16,8", "the paper has no c for S=8"),
    ],
)
def test_every_job_is_checked_before_the_first_starts(tmp_path, arguments, words):
    done = spkid_train(tmp_path, "-m", *SMALL, *arguments.split())
    assert (done.returncode, words in done.stderr, done.stderr.count("\n")) == (1, True, 1)
    assert not list(tmp_path.rglob("train.log"))


def test_a_sweep_survives_a_failing_job_and_skips_finished_ones(tmp_path):
    arguments = "-m", *SMALL, "model=hwd_gvq", "model.size=4,4000,8", "model.alpha=0.08,0.2"
    first = command("spkid-train", *arguments, cwd=tmp_path)
    assert first.returncode == 1
    assert "too little speech" in first.stderr
    assert "Traceback" not in first.stderr
    assert first.stdout.count("synthetic voices") == 4
    models = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.safetensors")}
    assert {path.parent for path in models} == finished(tmp_path).keys()
    assert len(models) == 4
    assert len({path.parents[1] for path in models}) == 1
    again = command("spkid-train", *arguments, cwd=tmp_path)
    assert again.stderr.count("Already finished") == 4
    assert models == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.safetensors")}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("model=nothing", "model/nothing"),
        ("model.sise=3", "model.sise: no such setting"),
        ("data=manifest", "data.path is needed"),
        ("data=manifest data.path=gone.csv", "gone.csv"),
        ("data.path=voices", "data=folder"),
        ("data=folder data.path=été(1)/2024_01", "été(1)/2024_01: no such folder"),
        ("model.size=16,32", "multirun"),
        ("model.size=[", "model.size"),
        (
            "model=vq model.stages=[pndm] ~model.size ~model.kmeans_iterations ~model.tolerance"
            " trainer.accelerator=cpu trainer.devices=2",
            "needs Codebooks",
        ),
    ],
)
def test_a_mistake_is_one_line(tmp_path, arguments, words):
    done = command("spkid-train", *arguments.split(), cwd=tmp_path)
    assert done.returncode == 1
    assert words in done.stderr
    assert done.stderr.count("\n") == 1


def test_joblib_shares_the_cores_out(tmp_path):
    environment = {k: v for k, v in os.environ.items() if not k.endswith("_NUM_THREADS")}
    launcher = "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"
    sweep(tmp_path, *launcher, "model=gmm_mmd", "model.eta=0.001,0.1", env=environment)
    runs = finished(tmp_path)
    assert len(runs) == 2
    assert len({folder.parent for folder in runs}) == 1
    assert sum(run["threads"] for run in runs.values()) <= max(os.cpu_count(), 2)


def test_joblib_can_launch_ranks(tmp_path):
    launcher = "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"
    sweep(tmp_path, *launcher, "model=vq", "trainer.accelerator=cpu", "trainer.devices=2")
    assert [run["ranks"] for run in finished(tmp_path).values()] == [2]


def test_submitit_in_its_local_mode(tmp_path):
    launcher = "hydra/launcher=submitit_local", "hydra.sweep.dir=~/sweep"
    home = os.environ | {"HOME": str(tmp_path)}
    sweep(tmp_path, *launcher, "model=vq", "model.size=4", env=home, umask=0o022)
    assert not (tmp_path / "~").exists()
    assert {path.stat().st_mode & 0o077 for path in tmp_path.glob("sweep/vq*/**/*")} == {0}
    assert [run["settings"]["model"]["size"] for run in finished(tmp_path).values()] == [4]


def test_optuna_maximises_the_validation_accuracy(tmp_path):
    sweep(tmp_path, "experiment=tune", "hydra.sweeper.n_trials=3", "model.batch=512")
    best = next(tmp_path.rglob("optimization_results.yaml")).read_text()
    runs = finished(tmp_path).values()
    assert len({run["settings"]["model"]["alpha"] for run in runs}) == 3
    assert f"best_value: {max(run['validation_accuracy'] for run in runs)}" in best


# Registered first, so run last. A group that is left open aborts a rank only now and then.
AT_EXIT = """
import atexit, sys

@atexit.register
def report():
    if "torch" in sys.modules and sys.modules["torch"].distributed.is_initialized():
        print("Warning: the process group is still open", file=sys.stderr)
"""


def test_two_ranks_match_one_process_under_multirun(tmp_path):
    ranks = "trainer.accelerator=cpu", "trainer.devices=2", "model=gmm_mmd,supervector"
    sweep(tmp_path, *ranks, env=os.environ | {"WARM_PRELUDE": AT_EXIT})
    runs = finished(tmp_path)
    assert [run["ranks"] for run in runs.values()] == [2, 2]
    for folder, run in runs.items():
        alone = train(tmp_path / "alone", f"model={run['settings']['model']['name']}")
        assert alone["accuracy"] == run["accuracy"]
        assert_close(means_in(folder), means_in(tmp_path / "alone"), 0.01)


def test_two_ranks_resume_after_a_kill(tmp_path):
    recipe = "split.test=0", "validate=false", "model.batch=512", "trainer.accelerator=cpu"
    ranks = *SMALL, *recipe, "trainer.devices=2", "hydra.run.dir=run", "checkpoint_seconds=0"
    checkpoint = tmp_path / "run/checkpoint.pt"
    with subprocess.Popen(
        command_line("spkid-train", *ranks), cwd=tmp_path, start_new_session=True
    ) as process:
        while process.poll() is None and not (
            checkpoint.exists() and torch.load(checkpoint)["done"] > 9
        ):
            time.sleep(0.01)
        os.killpg(process.pid, 9)
    assert not (tmp_path / "run/model.safetensors").exists()
    done = command("spkid-train", *ranks, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert done.stderr.startswith("Resuming after step")
    assert done.stderr.count("\n") == 1
    train(tmp_path / "alone", *recipe)
    train(tmp_path / "reseeded", *recipe, "seed=1")
    ours, same, other = (model_in(tmp_path / name).codes for name in ("run", "alone", "reseeded"))
    assert (ours - same).norm() < (other - same).norm() / 2


def test_two_nodes_train_one_model(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        free_port = probe.getsockname()[1]
    arguments = (
        *SMALL,
        "model=gmm",
        "trainer.accelerator=cpu",
        "trainer.num_nodes=2",
        "hydra.run.dir=run",
    )
    meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port)}
    nodes = [
        subprocess.Popen(
            command_line("spkid-train", *arguments),
            cwd=tmp_path,
            env=os.environ | meeting | {"NODE_RANK": rank},
        )
        for rank in "01"
    ]
    assert [node.wait(120) for node in nodes] == [0, 0]
    assert finished(tmp_path)[tmp_path / "run"]["ranks"] == 2
    train(tmp_path / "alone", "model=gmm")
    assert_close(model_in(tmp_path / "run").means, model_in(tmp_path / "alone").means, 0.01)
