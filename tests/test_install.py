"""Installs from a wheel and from git, run from outside the checkout."""

import os
import shutil
import site
import subprocess
import sys
import venv
import zipfile

from support import ROOT, SMALL


def run(*arguments, **options):
    alone = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    line = list(map(str, arguments))
    done = subprocess.run(line, capture_output=True, text=True, env=alone, **options)
    assert done.returncode == 0, done.stderr
    return done


def wheel_of(source, folder):
    pip = sys.executable, "-m", "pip"
    run(*pip, "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", folder, source)
    return next(folder.glob("*.whl"))


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {file.filename: file.CRC for file in archive.infolist()}


def test_an_install_from_a_wheel_or_git_trains_and_identifies(tmp_path, voices):
    source, bin = tmp_path / "source", tmp_path / "venv/bin"
    for name in "spkid_torch", "conf", "hydra_plugins":
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md", "LICENSE", ".gitignore":
        shutil.copy(ROOT / name, source)
    author = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for command in ["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "All"]:
        run("git", *command, cwd=source)
    package = wheel_of(source, tmp_path / "from-folder")
    # Pip installs from git by way of this wheel.
    assert contents(wheel_of(f"git+{source.as_uri()}", tmp_path / "from-git")) == contents(package)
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

    settings = *SMALL, "model=gmm", "backend=torch", "hydra.run.dir=run"
    done = run(bin / "spkid-train", *settings, cwd=tmp_path)
    assert "accuracy" in done.stdout
    assert not done.stderr  # A `warm` process hides what libraries print as they load and end.
    clip = voices["synthetic-001"][7]
    done = run(bin / "spkid", "identify", "run/model.safetensors", clip, cwd=tmp_path)
    assert ": synthetic-001" in done.stdout
    assert "Warning" not in done.stderr
    code = "import spkid_torch.background as b; b.load(); print(*b.SHIPPED.parents[1].rglob('*'))"
    files = run(bin / "python", "-c", code, cwd=tmp_path).stdout
    assert all(
        f"{own}/spkid_torch/{name}" in files for name in ("background/NOTICE", "report/page.html")
    )
