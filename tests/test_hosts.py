"""Inside other people's programs: threads, forks, read-only installs, autocast and old cards."""

import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import ROOT, assert_close, python

from spkid_torch import Identifier, SettingError
from spkid_torch.cli import doctor
from spkid_torch.corpora import synthetic
from spkid_torch.devices import chosen_device
from spkid_torch.kernels import dispatch

CARD = "name", "major", "minor", "total_memory"


def test_threads_that_enrol_at_once_lose_nobody(voices):
    team, names = Identifier.create(), list(voices)[:8]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: team.enroll(name, voices[name][:2]), names))
    assert sorted(team.speakers) == names
    assert team.model.speakers == 8


@pytest.mark.parametrize(
    "ask",
    [
        lambda team, clip: team.identify(clip, top=1)[0].candidates,
        lambda team, clip: team.verify("synthetic-002", clip),
        lambda team, clip: team.timeline(clip),
        lambda team, clip: team.evaluate({"synthetic-002": clip}).figures,
    ],
    ids=["identify", "verify", "timeline", "evaluate"],
)
def test_a_removal_during_a_call_does_not_change_its_answer(trained, voices, ask):
    team, clip = Identifier.load(trained("supervector")), voices["synthetic-002"][7]
    expected = ask(team, clip)

    def remove(*_):
        if "synthetic-000" in team.speakers:
            thread = threading.Thread(target=team.remove, args=["synthetic-000"])
            thread.start()
            thread.join()

    team.mfcc.register_forward_hook(remove)
    assert ask(team, clip) == expected
    assert len(team.speakers) == 3


def test_an_identifier_can_be_sent_to_a_worker(trained, voices):
    team = Identifier.load(trained("supervector"))
    copy, clip = pickle.loads(pickle.dumps(team)), voices["synthetic-002"][7]
    assert copy.score(clip).equal(team.score(clip))
    copy.remove("synthetic-000")
    assert (len(copy.speakers), len(team.speakers)) == (3, 4)


def test_forked_workers_score_after_their_parent_has(trained, voices):
    code = f"""
import multiprocessing, torch
from spkid_torch import Identifier, kernels
torch.set_num_threads(2)
identifier = Identifier.load("{trained("gmm")}", "cpu")
def best(_):
    with kernels.use("numba"):
        return int(identifier.score(9 * ["{voices["synthetic-002"][7]}"])[0].argmax())
print(best(0))
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(*pool.map_async(best, range(4)).get(100))
"""
    assert python(code, OMP_NUM_THREADS="2", NUMBA_NUM_THREADS="2").stdout.split() == ["2"] * 5


def test_numba_runs_where_nothing_can_be_written(tmp_path):
    """A file in place of each folder stops root too."""
    ignore = shutil.ignore_patterns("__pycache__", "conf", "*.safetensors")
    shutil.copytree(ROOT / "spkid_torch", tmp_path / "spkid_torch", ignore=ignore)
    (blocked := tmp_path / "spkid_torch/kernels/__pycache__").touch()
    code = f"""
sys.path.insert(0, "{tmp_path}")
import torch
from spkid_torch import kernels
assert kernels.__file__.startswith("{tmp_path}")
form = kernels.Form.quadratic(torch.zeros(2), torch.eye(2)[None], torch.ones(2), 0.0, soft=False)
with kernels.use("numba"):
    print(kernels.nearest(torch.eye(2).flip(0)[None], form, torch.tensor([0])).tolist())
"""
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME"], str(blocked))
    assert python(code, NUMBA_CACHE_DIR="", **nowhere).stdout == "[[1, 0]]\n"


def test_the_back_end_does_not_depend_on_earlier_calls():
    cpu = torch.device("cpu")
    small = dispatch.backend(cpu, 10**6)
    assert {dispatch.backend(cpu, 10**9).__name__ for _ in range(1000)} == {
        "spkid_torch.kernels.numba_backend"
    }
    assert dispatch.backend(cpu, 10**6) is small
    assert small.__name__.endswith("torch_backend")


@pytest.fixture(params=["autocast", "float64"])
def host(request, device):
    """Sets torch up as a caller's own code might have."""
    autocast = torch.autocast(device.type, torch.bfloat16, enabled=request.param == "autocast")

    def run(work):
        torch.set_default_dtype(torch.float64 if request.param == "float64" else torch.float32)
        try:
            with autocast:
                return work()
        finally:
            torch.set_default_dtype(torch.float32)

    return run


@pytest.mark.parametrize("recipe", ["pndm", "gmm", "supervector"])
@pytest.mark.parametrize("backend", ["torch", "fastest"])
def test_a_callers_precision_changes_nothing(trained, voices, host, recipe, backend, tmp_path):
    model_file, clip = trained(recipe), voices["synthetic-010"][7]

    def work():
        team = Identifier.load(model_file)
        team.enroll("Ada", voices["synthetic-010"][:6])
        team.calibrate([paths[0] for paths in list(voices.values())[11:]])
        team.save(tmp_path / "model.safetensors")
        team = Identifier.load(tmp_path / "model.safetensors")
        assert team.identify(clip)[0].candidates[0].speaker == "Ada"
        assert team.timeline(synthetic.waveform(0), 16000)
        return team.score([clip, voices["synthetic-001"][7]])[:, :4]

    with dispatch.use(backend):
        scores = host(work)
        assert scores.dtype == torch.float32
        assert_close(scores, work(), 1e-3)


@pytest.mark.parametrize(
    ("capability", "runs"), [((6, 1), False), ((7, 0), False), ((8, 6), True), ((13, 0), True)]
)
def test_a_card_that_torch_has_no_code_for_is_passed_over(monkeypatch, caplog, capability, runs):
    for name, answer in {
        "is_available": True,
        "device_count": 1,
        "get_device_name": "Card",
        "get_device_capability": capability,
        "get_arch_list": ["sm_75", "sm_80", "sm_90a", "sm_120", "compute_120"],
        "get_device_properties": type("", (), dict.fromkeys(CARD, 0)),
    }.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    assert chosen_device(None).type == ("cuda" if runs else "cpu")
    assert ("has no code for the Card" in caplog.text) != runs
    if not runs:
        assert "no code" in doctor._examine(torch.device("cuda"))["objection"]
        with pytest.raises(SettingError, match="has no code for the Card"):
            chosen_device("cuda")
