import platform
from importlib.metadata import version

import pytest
import torch
from kernel_cases import CASES, untiled
from support import assert_close, needs_triton, python, random_speech

from spkid_torch import kernels
from spkid_torch.frames import Frames
from spkid_torch.kernels import agreement
from spkid_torch.kernels.agreement import Case
from spkid_torch.models.pruning import pruned_scores
from spkid_torch.models.recipe import run
from spkid_torch.models.stage import Training
from spkid_torch.vq.lbg import LBG
from spkid_torch.vq.model import Codebooks
from spkid_torch.vq.pndm import PNDM

CPU = torch.device("cpu")
CAMPPLUS = "_convolve", "_product", "_mask"
needs_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="compiles for x86")


@pytest.fixture
def two_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(threads)


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.parametrize("fused", [False, True])
def test_back_ends_agree_with_float64(device, fused, case):
    backend = {"cpu": "numba", "cuda": "triton"}[device.type] if fused else "torch"
    problem = case.on(device)
    assert agreement.error(problem.results(backend), untiled(*problem)) < agreement.TOLERANCE


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.parametrize("spread", [0, 3])
def test_scores_are_close_whatever_the_units_of_each_dimension(device, case, spread):
    frames, form, speakers, weights = case.on(device)
    units = torch.logspace(-spread, spread, case.dim, device=device)
    frames = Frames(frames.values * units, frames.offsets)
    divisors = torch.cat([units, units**2])[: form.weights.shape[-1]]
    form = kernels.Form(
        form.origin * units, form.weights / divisors, form.bias, form.shared / units**2, form.soft
    )
    expected = untiled(frames, form, speakers, weights)[:2]
    for rough, tolerance in (False, 2e-5), (True, 1e-4 if device == CPU else 1e-3):
        with kernels.pinned():
            found = [kernels.score(frames, form, each, rough=rough) for each in (None, speakers)]
        assert agreement.error(found, expected) < tolerance


def test_a_wild_frame_neither_overflows_nor_coarsens_its_neighbours(device):
    frames, form, _, _ = Case(4, 8, 30, "pndm", (1,) * 50).on(device)
    frames.values[7] *= 1e6
    expected = form.dense(frames.values)
    with kernels.pinned():
        assert_close(kernels.score(frames, form), expected, 1e-5)
        assert_close(
            kernels.score(frames, form, rough=True), expected, 3e-4 + 3e-4 * expected.is_cuda
        )


@pytest.mark.parametrize("backend", ["torch", "fastest"])
def test_campplus_in_bfloat16_agrees_with_float32(device, backend):
    assert 0 < agreement.campplus_error(backend, device) < agreement.BFLOAT16_TOLERANCE


def test_campplus_fused_as_for_the_other_kind_of_processor(tmp_path):
    """In float32 where there is bfloat16, and else in bfloat16 with its instruction written out."""
    code = """
import numba, torch
from spkid_torch.kernels import agreement, lanes
from spkid_torch.kernels.lanes import high_half, low_half

lanes.BFLOAT16 = halved = not lanes.BFLOAT16
lanes.multiply_add_halves = numba.njit(
    lambda x, y, sums: sums + low_half(x) * low_half(y) + high_half(x) * high_half(y)
)
dtype = torch.bfloat16 if halved else torch.float32
error = agreement.campplus_error("numba", torch.device("cpu"), dtype)
assert 0 < error < (agreement.BFLOAT16_TOLERANCE if halved else agreement.TOLERANCE)
"""
    python(code, NUMBA_CACHE_DIR=str(tmp_path))
    assert any(tmp_path.rglob("*moments*"))


@pytest.mark.parametrize("case", CASES[:7], ids=str)
def test_the_nearest_components(device, case):
    frames, form, _, _ = case._replace(lengths=(3,) * 40).on(device)
    terms, speakers = (
        form.expand(frames.values.view(40, 3, -1))[0],
        torch.arange(40) % case.speakers,
    )
    scores = terms.double() @ form.weights[speakers].double().mT + form.bias[speakers, None]
    with kernels.pinned():
        assert kernels.nearest(terms, form, speakers.to(device)).equal(scores.argmax(2))


@needs_x86
@pytest.mark.parametrize(
    ("processor", "features", "wanted"),
    [
        ("znver3", "+avx,+avx2,+fma", {"vfmadd231ps", "vpmaddwd"}),
        ("znver4", "+avx,+avx2,+fma,+avx512f,+avx512bw,+avx512vnni", {"vfmadd231ps", "vpdpwssd"}),
    ],
)
def test_the_products_compile_to_vector_instructions(processor, features, wanted):
    code = """
from numba import float32, int64, njit
from spkid_torch.kernels import lanes, tiles
@njit((float32[:, ::1],) * 4 + (int64,))
def both(weights, bias, terms, scores, k):
    best = tiles.components(weights, bias, k, terms, 0, scores)
    lanes.store(scores, 0, 0, tiles.rough_components(weights, bias, k, terms, 0, best, scores))
print(*both.inspect_asm().values())
"""
    words = set(python(code, NUMBA_CPU_NAME=processor, NUMBA_CPU_FEATURES=features).stdout.split())
    assert wanted <= words
    assert not {"vinsertps", "vpmulld"} & words


@needs_triton
def test_triton_agrees_with_torch_in_its_interpreter(warm):
    code = """
import torch
from kernel_cases import CASES
from spkid_torch.kernels.agreement import error
for problem in (case.on(torch.device("cpu")) for case in CASES[:6]):
    print(error(problem.results("triton"), problem.results("torch")))
"""
    errors = [float(each) for each in python(code, TRITON_INTERPRET="1").stdout.split()]
    assert len(errors) == 6
    assert max(errors) < agreement.TOLERANCE


@needs_triton
def test_tritons_campplus_agrees_with_torch_in_its_interpreter(warm):
    if tuple(map(int, version("triton").split(".")[:2])) < (3, 7):
        pytest.skip("this interpreter cannot run a loop whose bounds vary")
    code = """
import torch
from spkid_torch.kernels import agreement, torch_campplus, triton_campplus as fused
fused._CONVOLVE["PLACES"], fused._PRODUCT["CHUNK"] = 8192, 512  # Fewer programs to interpret.
weights, frames = agreement.random_campplus(torch.device("cpu"))
given = weights, frames.slice(0, 2), torch.float32  # The interpreter has no bfloat16.
print(agreement.error([fused.campplus(*given)], [torch_campplus.campplus(*given)]))
"""
    assert float(python(code, TRITON_INTERPRET="1").stdout) < agreement.TOLERANCE


@needs_triton
@pytest.mark.parametrize(("capability", "shared_memory"), [(80, 99 << 10), (90, 227 << 10)])
def test_triton_compiles(capability, shared_memory, tmp_path, warm):
    code = f"import runpy; runpy.run_path('tests/triton_compile.py')['main']({capability})"
    lines = [
        line.split() for line in python(code, TRITON_CACHE_DIR=str(tmp_path)).stdout.splitlines()
    ]
    assert {name for name, _ in lines} == {"_expand", "_score", "_align", "_moments", *CAMPPLUS}
    assert max(int(size) for _, size in lines) <= shared_memory


def test_long_sums_keep_their_precision(device):
    values = torch.full((400_000, 2), 1000.1, device=device)
    origin, ones = values.new_full((2,), 1000), values.new_ones(2)
    form = kernels.Form.quadratic(origin, origin.view(1, 1, 2) + 1, ones, 0.0, soft=False)
    exact = -2 * (values[0, 0].double() - 1001) ** 2
    with kernels.pinned():
        assert_close(kernels.score(Frames.pack([values]), form)[0, 0] / 400_000, exact, 1e-5)


def test_a_kept_form_follows_its_model():
    books = Codebooks(torch.rand(3, 2, 4), torch.ones(4), torch.zeros(4))
    assert books.derived(books.form) is books.derived(books.form)
    books.codes.add_(1)
    assert books.derived(books.form).bias.equal(books.form().bias)
    books.codes = books.codes + 1
    assert books.derived(books.form).bias.equal(books.form().bias)


@pytest.mark.parametrize("stages", [[LBG(4)], [LBG(4), PNDM()]], ids=["vq", "pndm"])
def test_pruning_keeps_the_winner_and_its_exact_score(device, stages):
    speech = random_speech(speakers=200, clips=1, dim=12, frames=(10, 1200), device=device)
    books = run(stages, Training(speech))
    with kernels.pinned():
        full, pruned = books(speech.frames), pruned_scores(speech.frames, books.form(), 5)
    kept = pruned.isfinite()
    assert (kept.sum(1) == 20).all()
    assert pruned.argmax(1).equal(full.argmax(1))
    assert_close(pruned[kept], full[kept], 1e-5)


def test_a_sketch_is_the_distance_in_the_dimensions_that_count():
    generator, scales = torch.Generator().manual_seed(0), torch.tensor([1, 0.01, 2, 1, 0.5])
    codes = torch.randn(9, 4, 5, generator=generator) * torch.tensor([1, 1, 2, 0.01, 1.5])
    dims, sketch = Codebooks(codes, scales, torch.zeros(5)).form().sketch
    assert sorted(dims.tolist()) == [0, 2, 4]
    x = torch.randn(7, 1, 1, 5, generator=generator)
    distances = (scales * (x - codes) ** 2)[..., dims].sum(-1).amin(-1)
    assert_close(sketch.dense(x[:, 0, 0, dims]), -distances)
