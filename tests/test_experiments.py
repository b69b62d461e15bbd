"""The papers' experiments, on a generated tree of TIMIT's shape."""

import itertools

import pytest
from hydra import compose, initialize_config_module
from support import command, configured, spkid, train
from timit_tree import write_timit

from spkid_torch.report.runs import read_runs

JOBS = {
    "table1": 126,
    "hwd_search": 21,
    "alpha": 18,
    "sentences": 42,
    "dialects": 16,
    "all_speakers": 2,
    "eta": 7,
    "words": 4,
}


@pytest.fixture(scope="module")
def timit(tmp_path_factory):
    return write_timit(tmp_path_factory.mktemp("timit"), speakers=3)


@pytest.mark.parametrize("name", JOBS)
def test_each_experiments_first_job_runs(tmp_path, timit, name):
    with initialize_config_module("spkid_torch.conf", version_base="1.3"):
        config = compose("config", [f"experiment={name}"], return_hydra_config=True)
    axes = [
        [f"{k}={v}" for v in values.split(",")] for k, values in config.hydra.sweeper.params.items()
    ]
    jobs = list(itertools.product(*axes))
    assert len(jobs) == JOBS[name]
    assert train(tmp_path, f"experiment={name}", f"data.path={timit}", *jobs[0])["accuracy"] > 0.4
    if name != "dialects":
        elsewhere = configured(f"experiment={name}", "data=folder", "data.path=x", *jobs[-1])
        assert elsewhere["data"].keys() == {"_target_", "path", "pattern"}


@pytest.mark.parametrize(
    ("arguments", "runs", "counts"),
    [
        (["experiment=words"], 4, {"speakers": 3, "train_clips": 60, "test_clips": 24}),
        (["experiment=dialects", "data.dialects=DR1,DR2"], 4, {"speakers": 6, "train_clips": 18}),
    ],
)
def test_the_sweeps_that_need_timit(tmp_path, warm, timit, arguments, runs, counts):
    done = command("spkid-train", *arguments, f"data.path={timit}", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    found, unfinished = read_runs(tmp_path)
    assert (len(found), unfinished) == (runs, [])
    assert all(counts.items() <= run.metrics["counts"].items() for run in found)
    assert spkid("report", tmp_path).exit_code == 0
