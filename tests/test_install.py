"""Installs from a wheel and from git, run from outside the checkout."""

import shutil
import site
import subprocess
import sys
import venv

import pytest
from support import ROOT, SMALL


def run(*arguments, **options):
    done = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_install_trains_identifies_and_enrols(tmp_path, voices, way):
    source, bin = tmp_path / "source", tmp_path / "venv/bin"
    for name in "spkid_torch", "conf", "hydra_plugins":
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md", "LICENSE", ".gitignore":
        shutil.copy(ROOT / name, source)
    pip = sys.executable, "-m", "pip"
    if way == "wheel":
        run(*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, source)
        package = next(tmp_path.glob("*.whl"))
    else:
        author = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        for command in ["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "All"]:
            run("git", *command, cwd=source)
        package = f"git+{source.as_uri()}"
    # The new environment borrows this one's dependencies, but not its editable install.
    venv.create(bin.parent, symlinks=True)
    (own,) = bin.parent.glob("lib/*/site-packages")
    (own / "borrowed.pth").write_text(site.getsitepackages()[0])
    run(
        bin / "python",
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--ignore-installed",
        package,
    )
    shutil.rmtree(source)

    assert "accuracy" in run(
        bin / "spkid-train", *SMALL, "model=gmm", "backend=torch", "hydra.run.dir=run", cwd=tmp_path
    )
    clip = voices["synthetic-001"][7]
    assert ": synthetic-001" in run(
        bin / "spkid", "identify", "run/model.safetensors", clip, cwd=tmp_path
    )
    code = "import spkid_torch.background as b; b.load(); print(*b.SHIPPED.parents[1].rglob('*'))"
    files = run(bin / "python", "-c", code, cwd=tmp_path)
    assert all(
        f"{own}/spkid_torch/{name}" in files for name in ("background/NOTICE", "report/page.html")
    )
