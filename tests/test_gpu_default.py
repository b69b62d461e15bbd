"""Triton as the default behind its check, with its interpreter standing in for the card."""

import json
import os
import subprocess
import sys

import pytest
import torch
from support import ROOT, command, needs_triton, python, spkid

from spkid_torch.corpora import synthetic
from spkid_torch.kernels import trial, verdict

pytestmark = needs_triton

# Every process that is started runs this, the trial's too. It makes the CPU a small card, and
# gives it the fault that FAULT names.
CARD = """
import os, sys, time
fault = os.environ["FAULT"]
if fault == "missing":
    sys.modules["triton"] = None
import torch
from spkid_torch.kernels import agreement, dispatch, torch_backend
dispatch.FASTEST["cpu"] = "triton"

def change(module, name, replacement):
    real = getattr(module, name)
    setattr(module, name, lambda *given: replacement(real, *given))

in_trial = "spkid_torch.kernels.trial" in sys.orig_argv
if in_trial:
    change(agreement.Case, "on", lambda real, case, device: real(
        case._replace(speakers=3, size=2, dim=3, lengths=(3, 2)), device))
if in_trial and fault != "slower":
    clock, delay = time.perf_counter, [0]
    time.perf_counter = lambda: clock() + delay[0]
    change(torch_backend, "score", lambda real, *x: delay.append(delay.pop() + 99) or real(*x))
if fault == "busy":
    def full(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")
    change(torch_backend, "score", full) if in_trial else None
if fault != "missing":
    from spkid_torch.kernels import triton_accumulate, triton_backend
if fault == "wrong":
    change(triton_backend, "score", lambda real, *given: 1.001 * real(*given))
if fault == "nan":
    change(triton_backend, "accumulate", lambda real, *x: [t * torch.nan for t in real(*x)])
if fault == "uncompilable" or (fault == "late" and not in_trial):
    triton_accumulate._CHUNK = triton_accumulate.tl.constexpr(33)  # No power of two.
if fault == "crash":
    change(triton_backend, "score", lambda *_: os._exit(139))
"""

SCORE = """
import torch
from spkid_torch import kernels
from spkid_torch.kernels.agreement import Case, error
problem = Case(3, 2, 3, "vq", (3, 2)).on(cpu := torch.device("cpu"))
assert error(problem.results("fastest"), problem.results("torch")) < 1e-5
print(kernels.resolved("fastest", cpu))
"""


@pytest.fixture
def card(tmp_path, warm):
    fixed = {"WARM_PRELUDE": CARD, "SPKID_CACHE": str(tmp_path / "cache")}
    return lambda fault: {**fixed, "TRITON_INTERPRET": "1", "FAULT": fault}


@pytest.mark.parametrize(
    ("fault", "words", "kept"),
    [
        ("missing", "triton is not installed", True),
        ("uncompilable", "power of 2", True),
        ("crash", "ended with status 139", True),
        ("wrong", "disagrees with torch, by 1.0e-03", True),
        ("nan", "disagrees with torch, by inf", True),
        ("slower", "triton is slower", True),
        ("busy", "could not be checked: OutOfMemoryError", False),
    ],
)
def test_torch_runs_and_one_line_says_why(card, tmp_path, fault, words, kept):
    done = python(SCORE, **card(fault))
    checking, why = done.stderr.splitlines()
    assert (done.stdout, checking) == ("torch\n", "Checking triton on cpu, once...")
    assert why.startswith("Using torch on cpu: ")
    assert words in why
    assert len(list(tmp_path.glob("cache/backends/*.json"))) == kept


def test_a_run_names_its_back_end_and_doctor_checks_again(card, tmp_path):
    def train(fault, name):
        tiny = "data.speakers=2 data.clips=2 data.seconds=0.5 model=vq model.size=1 validate=false"
        places = f"hydra.run.dir={name}", f"cache={name}", "trainer.accelerator=cpu"
        done = command(
            "spkid-train", *tiny.split(), *places, cwd=tmp_path, env=os.environ | card(fault)
        )
        assert done.returncode == 0, done.stderr
        metrics = json.loads((tmp_path / name / "metrics.json").read_text())
        return metrics["backend"], done.stderr.splitlines()

    assert train("none", "first") == ("triton", ["Checking triton on cpu, once..."])
    backend, (why,) = train("late", "second")  # The verdict was kept, and a later shape fails.
    assert backend == "torch"
    assert "triton failed on this shape" in why
    report = command("spkid", "doctor", "--device=cpu", env=os.environ | card("wrong")).stdout
    assert "check: triton disagrees" in report
    assert "default back end: torch" in report
    (why,) = python(SCORE, **card("none")).stderr.splitlines()
    assert "disagrees" in why


def test_an_error_of_the_real_compiler_becomes_its_cause(warm):
    code = """
import contextlib, triton_compile
from spkid_torch.errors import in_brief
from spkid_torch.kernels import triton_accumulate
triton_accumulate._CHUNK = triton_accumulate.tl.constexpr(33)
try:
    with contextlib.redirect_stdout(None):  # It lists the kernels that compile.
        triton_compile.main(90)
except Exception as error:
    print(in_brief(error))
"""
    (line,) = python(code).stdout.splitlines()
    assert "power of 2" in line


@pytest.fixture
def trials(monkeypatch, tmp_path):
    """Counts the trials, which all pass at once."""
    run = []
    passed = verdict.Verdict("triton", {"score": 2.0}, 0.0, {"score": 1.0})
    monkeypatch.setattr(verdict, "_try", lambda *_: run.append(1) or passed)
    monkeypatch.setenv("SPKID_CACHE", str(tmp_path / "cache"))

    def count():
        assert verdict.verdict("triton", torch.device("cpu")) == passed
        return len(run)

    return count


def test_a_verdict_is_kept_by_card_and_versions(trials, monkeypatch, tmp_path):
    assert [trials(), trials()] == [1, 1]
    next(tmp_path.rglob("*.json")).write_text('{"backend": "tri')
    assert [trials(), trials()] == [2, 2]
    monkeypatch.setattr(verdict, "device_name", lambda _: "another card")
    assert trials() == 3
    monkeypatch.setattr("triton.__version__", "99")
    assert trials() == 4
    monkeypatch.setattr(torch, "__version__", "99")
    assert trials() == 5
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    assert trials() == 6


def test_a_cache_that_cannot_be_written_only_repeats_the_check(trials, tmp_path):
    (tmp_path / "cache").write_text("not a folder")
    assert [trials(), trials()] == [1, 2]


def test_a_trial_that_hangs_is_stopped(monkeypatch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import time; time.sleep(600)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(verdict, "LIMIT_SECONDS", 0.5)
    assert "took over 0.5 s" in verdict.verdict("triton", torch.device("cpu"), anew=True).objection


def test_the_trials_cases_pass_in_the_interpreter_and_have_no_near_ties(warm):
    """A tie that a card rounds the other way would move a whole frame, and fail a sound kernel."""
    frames, form, speakers, _ = trial.CASES[1].on(torch.device("cpu"))
    for clip, chosen in zip(frames.unpack(), speakers, strict=True):
        scores = form.weights[chosen] @ form.expand(clip)[0].T + form.bias[chosen, :, None]
        assert -scores.topk(2, 1).values.diff(dim=1).max() > 2e-3
    code = """
import torch
from spkid_torch.kernels import agreement, trial
for problem in (case.on(torch.device("cpu")) for case in trial.CASES):
    assert agreement.error(problem.results("triton"), problem.results("torch")) < 1e-5
"""
    python(code, TRITON_INTERPRET="1")


def test_doctor_reports_each_back_end_and_nothing_private(cache, warm):
    result = spkid("doctor", "--device", "cpu", "--json")
    report = json.loads(result.stdout)
    (cpu,) = report["devices"]
    assert (report["versions"]["torch"], cpu["default"]) == (torch.__version__, "numba")
    assert cpu["check"]["error"] < 1e-4
    for seconds in cpu["check"]["seconds"], cpu["check"]["torch_seconds"]:
        assert min(seconds["score"], seconds["accumulate"]) > 0
    assert os.sep not in result.stdout


def proof(tmp_path, parts, **environment):
    """Its exit status and its table."""
    clips = synthetic.read(tmp_path, speakers=2, clips=2, seconds=0.5)
    (tmp_path / "list.csv").write_text(
        "path,speaker\n" + "".join(f"{clip.path},{clip.speaker}\n" for clip in clips)
    )
    given = [f"{tmp_path}/list.csv", "--tiny", "--device=cpu", f"--out={tmp_path}/out"]
    line = sys.executable, "-m", "experiments.gpu", *given, "--only", *parts.split()
    status = subprocess.call(line, cwd=ROOT, env=os.environ | environment)
    return status, (tmp_path / "out").read_text()


def test_the_proof_runs_its_parts_and_writes_its_table(tmp_path, warm):
    parts = "check scoring training mfcc recipes tests"
    status, table = proof(tmp_path, parts, TRITON_INTERPRET="1")
    assert status == 0, table
    rows = [row.split(" | ") for row in table.splitlines() if " | triton | " in row]
    works = {row[0].split()[1].strip(",") for row in rows}
    assert works == {"both", "scoring", "k-means", "LBG", "GVQ", "PNDM", "EM", "MMD", "spkid-train"}
    assert all(float(cell) > 0 for row in rows for cell in row[2:5])
    assert all(words in table for words in ("1 passed", "torchaudio", "All checks passed"))


@pytest.mark.parametrize(("fault", "words"), [("wrong", "differs by 1e-02"), ("crash", "139")])
def test_the_proof_fails_on_a_bad_card_and_keeps_its_other_rows(tmp_path, card, fault, words):
    worse = {"WARM_PRELUDE": CARD.replace("1.001", "1.01")}
    status, table = proof(tmp_path, "scoring", **card(fault) | worse)
    assert status == 1
    assert any("**failed:**" in row and words in row for row in table.splitlines())
    assert "plain PyTorch" in table
