"""The examples of the README and the manual run as they are written."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import soundfile
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)


@pytest.fixture
def home(tmp_path, voices, monkeypatch):
    """The files that the examples name. LibriSpeech is there already, so nothing is fetched."""
    people = list(voices.values())

    def put(source, name):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(tmp_path / name, *soundfile.read(source, dtype="int16"), format="FLAC")

    for number, paths in enumerate(people[:3]):
        for index, path in enumerate(paths[:4]):
            put(path, f"voices/{number}/{index}.flac")
            put(path, f"corpora/LibriSpeech/dev-clean/{number}/1/{number}-1-{index}.flac")
        put(paths[7], f"later/{number}/7.flac")
    for path, name in zip(people[3], ["a.wav", "b.m4a", "clip.wav", "meeting.flac"], strict=False):
        put(path, name)
    for number, paths in enumerate(people[10:]):
        put(paths[0], f"strangers/{number}.flac")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_the_readmes_examples(home, warm):
    install, *examples = blocks("README.md", "sh")
    assert "make demo" in install
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    # TensorBoard would serve for ever, and `verify` may say no of a synthetic voice.
    script = "".join(examples).replace("\ntensorboard", "\ntest -d multirun # ")
    script = re.sub(r"^(spkid verify[^#\n]*)", r"\1 || [ $? = 1 ] ", script, flags=re.M)
    done = subprocess.run(
        ["sh", "-ec", script], capture_output=True, text=True, env=os.environ | {"PATH": path}
    )
    assert done.returncode == 0, done.stderr
    assert not re.search(r"\w+Warning|Traceback", done.stderr)
    assert list(home.rglob("report.html"))
    (example,) = blocks("README.md", "python")
    exec(example, names := {})
    assert names["scores"].shape == (2, 4)


def test_the_manuals_python(home, trained):
    shutil.copytree(trained("pndm_gvq").parent, home / "run")
    names = {}
    for page in "enrolling", "integrating", "meetings":
        for example in blocks(f"docs/{page}.md", "python"):
            exec(example, names)
    assert names["team"].speakers == ["0", "1", "2"]
    whole = names["frames"].unpack()[0][None]
    assert names["program"].module()(whole).allclose(names["scores"][:1], rtol=1e-3)


def test_training_from_python(home):
    names = {}
    for example in blocks("docs/python.md", "python"):
        exec(example, names)
    assert names["identifier"].speakers == ["0", "1", "2"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
    ):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [title.lower().replace(" ", "-") for title in titles]
