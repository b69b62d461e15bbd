"""Ways to train, and random speech, that many tests use."""

import gc
import io
import logging
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, chdir, redirect_stderr, redirect_stdout
from functools import cache
from pathlib import Path
from unittest import mock

import pytest
import torch
from click.testing import CliRunner
from hydra import compose, initialize_config_module

from spkid_torch import cli, storage
from spkid_torch.frames import Frames
from spkid_torch.models.labelled import Labelled
from spkid_torch.training import app
from spkid_torch.training.job import Job
from spkid_torch.training.overrides import opened, resolved

ROOT = Path(__file__).parents[1]
RECIPES = sorted(
    path.stem for path in (ROOT / "conf/model").glob("*.yaml") if path.stem != "campplus"
)
SMALL = ["data.speakers=4", "data.clips=6"]

needs_triton = pytest.mark.skipif(sys.platform != "linux", reason="Triton is built for Linux")


@cache
def composed(*overrides):
    with initialize_config_module("spkid_torch.conf", version_base="1.3"):
        return compose("config", list(map(opened, overrides)))


def configured(*overrides):
    """Resolved anew each time, since it reads the environment."""
    return resolved(composed(*overrides))


def train(folder, *overrides):
    """What `spkid-train` does, in this process. Without `data=`, on four synthetic speakers.

    It stays on the CPU unless told, since only there does a run repeat to the last bit.
    """
    small = [] if any(each.startswith("data") for each in overrides) else SMALL
    return Job(configured(*small, "trainer.accelerator=cpu", *overrides)).run(folder)


def spkid_train(cwd, *arguments):
    """The whole `spkid-train` command in this process, whose state is then put back."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", e) for e in ("strict", "backslashreplace"))
    with ExitStack() as stack:
        for context in chdir(cwd), redirect_stdout(out), redirect_stderr(err):
            stack.enter_context(context)
        stack.enter_context(mock.patch.dict(os.environ))
        stack.enter_context(mock.patch("sys.argv", ["spkid-train", *map(str, arguments)]))
        stack.enter_context(mock.patch.object(logging.root, "handlers", []))
        for logger in logging.root, logging.getLogger("spkid_torch"):
            stack.callback(logger.setLevel, logger.level)
        stack.callback(os.umask, os.umask(0o022))
        stack.enter_context(mock.patch("gc.freeze"))
        stack.callback(gc.set_threshold, *gc.get_threshold())
        if hasattr(signal, "SIGUSR1"):
            stack.callback(signal.signal, signal.SIGUSR1, signal.getsignal(signal.SIGUSR1))
        try:
            status = app.main() or 0
        except SystemExit as stop:
            status = stop.code
        if isinstance(status, str):
            print(status, file=err)
            status = 1
        for handler in logging.root.handlers:
            handler.close()
    texts = (stream.detach().getvalue().decode() for stream in (out, err))
    return subprocess.CompletedProcess(arguments, status, *texts)


def tensors(folder):
    """The numbers of a run's model."""
    model = storage.load(folder / "model.safetensors").model
    return {name: tensor.tolist() for name, tensor in model.state_dict().items()}


def spkid(*arguments):
    return CliRunner().invoke(cli.main, list(map(str, arguments)), catch_exceptions=False)


def command_line(name, *arguments):
    return [str(Path(sys.executable).with_name(name)), *map(str, arguments)]


def command(name, *arguments, **options):
    """Run an installed command in a process of its own."""
    return subprocess.run(command_line(name, *arguments), capture_output=True, text=True, **options)


def python(code, **environment):
    """Run code in a process of its own, which can import the tests' modules. It must succeed."""
    done = subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path.append('tests')\n{code}"],
        cwd=ROOT,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done


def random_speech(speakers=3, clips=3, dim=6, frames=(20, 60), seed=0, device="cpu"):
    """Clips of unequal length from speakers who overlap, away from the origin."""
    generator = torch.Generator().manual_seed(seed)
    centres = 20 + 0.6 * torch.randn(speakers, dim, generator=generator)
    labels = torch.arange(speakers).repeat_interleave(clips)
    lengths = torch.randint(*frames, labels.shape, generator=generator)
    scales = torch.linspace(2, 0.5, dim)
    utterances = [
        centres[label] + scales * torch.randn(length, dim, generator=generator)
        for label, length in zip(labels, lengths, strict=True)
    ]
    return Labelled(Frames.pack(utterances).to(device), labels.to(device))


def assert_close(actual, expected, tolerance=1e-4):
    actual, expected = (torch.as_tensor(each).double().cpu() for each in (actual, expected))
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)
