import csv
import json
import re
import shutil

import pytest
from scipy.stats import binomtest
from support import spkid, train

from spkid_torch.files import write_csv
from spkid_torch.report import tables
from spkid_torch.report.runs import read_runs
from spkid_torch.report.sweep import Sweep

NAMES = ["=1+1", "<script>alert(1)</script>", "$\\frac$", "007", "7", "NA", "李"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, voices):
    root = tmp_path_factory.mktemp("sweep")
    # Two names share a voice's clips each, so that every name is in some error.
    paths = [path for name in list(voices)[:6] for path in voices[name]]
    rows = [f"{path},{NAMES[i // 7]}\n" for i, path in enumerate(paths)]
    (root / "list.csv").write_text("path,speaker\n" + "".join(rows), encoding="utf-8")
    data = "data=manifest", f"data.path={root / 'list.csv'}", "split.train=2", "validate=false"
    train(root / "vq", *data, "model=vq", "model.size=2")
    for alpha in 0.02, 0.2:
        train(root / f"a{alpha}", *data, "model.size=2", f"model.alpha={alpha}", "model.batch=256")
    (root / "failed").mkdir()
    (root / "failed/train.log").touch()
    return root


def test_the_report(folder):
    result = spkid("report", folder)
    assert result.exit_code == 0
    assert "model.alpha" in result.stdout
    assert f"unfinished or untested: {folder / 'failed'}" in result.stderr
    with (folder / "report.csv").open(encoding="utf-8") as file:
        rows = {row["folder"]: float(row["accuracy %"]) for row in csv.DictReader(file)}
    assert rows == {run.folder.name: round(100 * run.accuracy, 1) for run in read_runs(folder)[0]}
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert len(re.findall('src="data:', page)) == page.count("src=") == 4
    assert r"\$\textbackslash{}frac\$" in (folder / "report/most-confused-speakers.tex").read_text()
    assert (folder / "report/det-curves.pdf").read_bytes().startswith(b"%PDF")
    assert "<script>" not in page
    assert "&lt;script&gt;" in page


def test_names_stay_text_in_the_predictions(folder):
    assert ",'=1+1," in (folder / "vq/predictions.csv").read_text(encoding="utf-8")
    assert {each.speaker for each in read_runs(folder)[0][0].predictions} == set(NAMES)


def test_for_one_run_each_the_paired_test_is_mcnemars(folder, tmp_path):
    for name in "vq", "a0.2":
        shutil.copytree(folder / name, tmp_path / name)
    sweep = Sweep(read_runs(tmp_path)[0])
    (worse,), (better,) = sweep.methods.values()
    pairs = [
        (a.rank == 1, b.rank == 1)
        for a, b in zip(better.predictions, worse.predictions, strict=True)
    ]
    wins, losses = pairs.count((True, False)), pairs.count((False, True))
    (row,) = tables.paired_tests(sweep).rows
    assert row[3:] == [wins, losses, pytest.approx(binomtest(wins, wins + losses).pvalue, rel=0.05)]
    assert ("cannot tell" in sweep.verdict()) == (row[-1] >= 0.05)
    assert better.method in sweep.verdict()


def invent(root, like, method, right, validation=None, seed=0, **changes):
    """A run like another, which names these of 40 clips rightly."""
    metrics = json.loads((like / "metrics.json").read_text())
    metrics["settings"]["model"]["name"] = method
    for key, value in changes.items():
        group, name = key.split("_")
        metrics["settings"][group][name] = value
    metrics["counts"] |= {"test_clips": 40, "correct": len(right)}
    place = root / str(len(list(root.iterdir())))
    rows = [(clip, "a", *(("a", 0, 1) if clip in right else ("b", 0, 2))) for clip in range(40)]
    write_csv(place / "predictions.csv", ["path", "speaker", "predicted", "score", "rank"], rows)
    (place / "metrics.json").write_text(
        json.dumps(
            metrics | {"accuracy": len(right) / 40, "validation_accuracy": validation, "seed": seed}
        )
    )


@pytest.mark.parametrize("setting", ["model_size", "split_train"])
def test_methods_are_ranked_and_tested_on_the_runs_that_they_share(folder, tmp_path, setting):
    invent(tmp_path, folder / "vq", "gvq", range(20), **{setting: 2})
    invent(tmp_path, folder / "vq", "hwd_gvq", range(1, 30), **{setting: 2})
    for value in 4, 8, 16:
        invent(tmp_path, folder / "vq", "gvq", range(40), **{setting: value})
    printed = spkid("report", tmp_path).stdout
    assert "hwd_gvq is more accurate than each other method" in printed
    rows = [line.split() for line in printed.splitlines()]
    assert ["hwd_gvq", "gvq", "45.0", "10", "1", "0.012"] in rows
    assert ["gvq", "1", "50.0"] in [row[:3] for row in rows]


def test_each_method_is_compared_at_its_best_on_validation(folder, tmp_path):
    for seed, more in enumerate([0, 4]):
        invent(tmp_path, folder / "vq", "gvq", range(40), 0.5, seed, model_size=2)
        invent(tmp_path, folder / "vq", "gvq", range(20 + more), 0.6, seed, model_size=4)
        invent(tmp_path, folder / "vq", "gmm", range(30), 0.1, seed, model_size=8)
    gvq, gmm = tables.methods(Sweep(read_runs(tmp_path)[0])).rows
    assert (gvq[2], gvq[5], gvq[-1], gmm[2]) == (55, 7.1, "model.size=4", 75)


def test_an_outside_systems_scores(folder, tmp_path):
    clips = read_runs(folder)[0][0].predictions
    rows = [[c.path, c.speaker, *(int(c.speaker == name) for name in NAMES)] for c in clips]
    with (tmp_path / "s.csv").open("w", encoding="utf-8") as file:
        csv.writer(file).writerows([["path", "speaker", *NAMES], *rows])
    done = spkid("report", folder, "--out", tmp_path, "--system", f"oracle={tmp_path / 's.csv'}")
    assert "oracle is more accurate than each other" in done.stdout
    assert spkid("report", folder, "--system", f"x={folder / 'list.csv'}").exit_code == 2


def test_a_pair_is_matched_though_a_third_method_shares_no_run(folder, tmp_path):
    runs = [("gvq", 2, 20), ("gvq", 4, 40), ("gvq", 8, 40), ("hwd_gvq", 2, 30), ("gmm", 64, 10)]
    for method, size, right in runs:
        invent(tmp_path, folder / "vq", method, range(right), model_size=size)
    assert Sweep(read_runs(tmp_path)[0]).verdict().startswith("hwd_gvq is more accurate")


def test_methods_that_beat_each_other_in_a_circle_have_no_winner(folder, tmp_path):
    for size, (winner, loser) in enumerate(["ab", "bc", "ca"]):
        invent(tmp_path, folder / "vq", winner, range(40), model_size=size)
        invent(tmp_path, folder / "vq", loser, range(20), model_size=size)
    assert Sweep(read_runs(tmp_path)[0]).verdict().startswith("No method is best")


def test_a_run_whose_predictions_are_cut_short_is_left_out(folder, tmp_path):
    for name in "vq", "a0.2":
        shutil.copytree(folder / name, tmp_path / name)
    cut = tmp_path / "vq/predictions.csv"
    cut.write_bytes(b"".join(cut.read_bytes().splitlines(keepends=True)[:5]))
    assert read_runs(tmp_path)[1] == [tmp_path / "vq"]


def test_corpora_are_never_pooled(folder, trained, tmp_path):
    shutil.copytree(folder / "vq", tmp_path / "one")
    shutil.copytree(trained("vq").parent, tmp_path / "other")
    assert Sweep(read_runs(tmp_path)[0]).methods.keys() == {"vq on list.csv", "vq on synthetic"}
    assert spkid("report", tmp_path).exit_code == 0


def test_a_folder_without_runs(tmp_path):
    result = spkid("report", tmp_path)
    assert result.exit_code == 2
    assert "no finished run" in result.stderr
