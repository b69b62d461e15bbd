import os
import subprocess
import sys

import pytest
import torch
from support import ROOT, assert_close, random_speech

from experiments import agreement
from spkid_torch import kernels
from spkid_torch.algorithms.lbg import LBG
from spkid_torch.algorithms.pruning import pruned_scores
from spkid_torch.algorithms.stage import Training, run
from spkid_torch.frames import Frames

needs_triton = pytest.mark.skipif(sys.platform != "linux", reason="Triton is built for Linux")


@pytest.fixture
def two_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(threads)


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("case", agreement.CASES, ids=str)
@pytest.mark.parametrize("fused", [False, True])
def test_back_ends_agree_with_float64(device, fused, case):
    backend = {"cpu": "numba", "cuda": "triton"}[device.type] if fused else "torch"
    assert agreement.error(case, backend, device) < agreement.TOLERANCE


def python(code, **environment):
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=ROOT,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@needs_triton
def test_triton_agrees_with_torch_in_its_interpreter():
    code = """
from experiments.agreement import *
print(*(error(case, "triton", torch.device("cpu"), against="torch") for case in CASES[:6]))
"""
    errors = [float(each) for each in python(code, TRITON_INTERPRET="1").split()]
    assert len(errors) == 6
    assert max(errors) < agreement.TOLERANCE


@needs_triton
@pytest.mark.parametrize(("capability", "shared_memory"), [(80, 99 << 10), (90, 227 << 10)])
def test_triton_compiles(capability, shared_memory, tmp_path):
    code = f"import runpy; runpy.run_path('tests/triton_compile.py')['main']({capability})"
    lines = [line.split() for line in python(code, TRITON_CACHE_DIR=str(tmp_path)).splitlines()]
    assert {name for name, _ in lines} == {"_score", "_align", "_moments"}
    assert max(int(size) for _, size in lines) <= shared_memory


def test_long_sums_keep_their_precision(device):
    values = torch.full((400_000, 2), 1000.1, device=device)
    origin, ones = values.new_full((2,), 1000), values.new_ones(2)
    form = kernels.Form.quadratic(origin, origin.view(1, 1, 2) + 1, ones, 0.0, soft=False)
    exact = -2 * (values[0, 0].double() - 1001) ** 2
    with kernels.pinned():
        assert_close(kernels.score(Frames.pack([values]), form)[0, 0] / 400_000, exact, 1e-5)


def test_a_kept_form_follows_its_model():
    books = agreement.random_model(3, 2, 4, "vq")
    assert books.kept_form() is books.kept_form()
    books.codes.add_(1)
    assert books.kept_form().bias.equal(books.form().bias)
    books.codes = books.codes + 1
    assert books.kept_form().bias.equal(books.form().bias)


def test_pruning_keeps_the_winner_and_its_exact_score(device):
    speech = random_speech(speakers=200, clips=1, dim=12, frames=(100, 400), device=device)
    books = run([LBG(4)], Training(speech))
    full, pruned = books(speech.frames), pruned_scores(speech.frames, books.form(), 5)
    kept = pruned.isfinite()
    assert kept.float().mean() < 0.2
    assert pruned.argmax(1).equal(full.argmax(1))
    assert_close(pruned[kept], full[kept])


@needs_triton
def test_the_gpu_command_needs_only_torch_torchaudio_and_triton():
    code = """
import runpy, sys
sys.modules |= dict.fromkeys("av click hydra lightning numba safetensors soundfile soxr".split())
sys.argv[1:] = ["--tiny"]
runpy.run_module("experiments.gpu", run_name="__main__")
"""
    assert "All checks passed" in python(code, TRITON_INTERPRET="1")
