"""Ways to train, and random speech, that many tests use."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from hydra import compose, initialize_config_module
from omegaconf import OmegaConf

from spkid_torch import cli
from spkid_torch.algorithms.labelled import Labelled
from spkid_torch.frames import Frames
from spkid_torch.training import job

ROOT = Path(__file__).parents[1]
RECIPES = sorted(path.stem for path in (ROOT / "conf/model").glob("*.yaml"))
SMALL = ["data.speakers=4", "data.clips=6"]

needs_triton = pytest.mark.skipif(sys.platform != "linux", reason="Triton is built for Linux")


def configured(*overrides):
    with initialize_config_module("spkid_torch.conf", version_base="1.3"):
        return OmegaConf.to_container(compose("config", list(overrides)), resolve=True)


def train(folder, *overrides):
    """What `spkid-train` does, in this process. Without `data=`, on four synthetic speakers.

    It stays on the CPU unless told, since only there does a run repeat to the last bit.
    """
    small = [] if any(each.startswith("data") for each in overrides) else SMALL
    return job.run(configured(*small, "trainer.accelerator=cpu", *overrides), folder)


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
