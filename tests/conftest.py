import gc
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from support import RECIPES, ROOT, train

from spkid_torch import garbage, kernels, weights
from spkid_torch.corpora import manifest, synthetic
from spkid_torch.files import cache_folder
from spkid_torch.kernels import dispatch

os.environ["SPKID_OFFLINE"] = "1"
WEIGHTS = Path(os.environ.get("SPKID_WEIGHTS", ROOT / ".venv/weights"))
WARM = ROOT / "tests/warm"

if "PYTEST_XDIST_WORKER" in os.environ:  # The workers share the cores, as do their commands.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


def pytest_collection_finish():
    """As in `spkid-train`: collect garbage seldom, and pass over the libraries."""
    garbage.collect_seldom()
    gc.freeze()


@pytest.fixture(params=["cpu", *(["cuda"] if torch.cuda.is_available() else [])])
def device(request):
    yield (device := torch.device(request.param))
    assert kernels.resolved("fastest", device) == dispatch.FASTEST[device.type], "it fell back"


@pytest.fixture(scope="session")
def shared():
    """The folder that holds `corpora/` and `htk/`."""
    if not os.environ.get("SPKID_SHARED"):
        pytest.skip("needs real speech: set SPKID_SHARED to the folder with corpora/ and htk/")
    return Path(os.environ["SPKID_SHARED"]).resolve()


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    if torch.cuda.is_available():  # One check of the card serves all workers and their commands.
        kernels.resolved("fastest", torch.device("cuda"))
        (folder / "backends").symlink_to(cache_folder() / "backends")
    os.environ["SPKID_CACHE"] = str(folder)
    os.environ.pop("SPKID_WEIGHTS", None)  # Not before the workers have inherited it.
    return folder


@pytest.fixture(scope="session")
def warm_server():
    """The variables that lead a process to `warm/server.py`."""
    if sys.platform != "linux" or torch.cuda.is_available():  # CUDA does not survive a fork.
        yield {}
        return
    one_thread = {"OMP_NUM_THREADS": "1"}  # Nor do pools of threads.
    with tempfile.TemporaryDirectory() as folder:  # Pytest's are too long for a socket's name.
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(address := f"{folder}/socket")
            listener.listen()
            server = subprocess.Popen(
                [sys.executable, WARM / "server.py", str(listener.fileno())],
                pass_fds=[listener.fileno()],
                env=os.environ | one_thread,
                stdin=subprocess.PIPE,  # Forks keep these streams, which must not expect to seek.
                stdout=subprocess.PIPE,
            )
        with server:
            yield {"WARM_SERVER": address, **one_thread}


@pytest.fixture
def warm(warm_server, monkeypatch):
    """The test's Python processes start with the libraries loaded. Not for tests of imports."""
    monkeypatch.setenv("PYTHONPATH", str(WARM), prepend=os.pathsep)
    for name, value in warm_server.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="session")
def voices(cache):
    """Each of 30 synthetic speakers' files. `train` takes the first six of the first four."""
    clips = synthetic.read(cache / "synthetic", speakers=30, clips=8)
    return {c.speaker: [d.path for d in clips if d.speaker == c.speaker] for c in clips[::8]}


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """Gives the model file of a recipe, trained once on four synthetic speakers."""
    root = tmp_path_factory.mktemp("trained")

    def model_file(recipe):
        assert recipe in RECIPES
        train(root / recipe, f"model={recipe}", "validate=false")
        return root / recipe / "model.safetensors"

    return model_file


@pytest.fixture
def pretrained(monkeypatch):
    """Makes the CAM++ weights available. Without this fixture, a new model is a supervector."""
    if not (WEIGHTS / weights.NAME).exists():
        pytest.skip("needs the CAM++ weights, which make test fetches")
    monkeypatch.setenv("SPKID_WEIGHTS", str(WEIGHTS))
    return "campplus"


@pytest.fixture
def people(shared):
    """Ten clips of each of eight real speakers."""
    clips = manifest.read(shared / "corpora/libri-8-2.csv")
    names = sorted({clip.speaker for clip in clips})[:8]
    return [[clip.path for clip in clips if clip.speaker == name] for name in names]
