"""The model file. Those in `stored/` were written by released formats, and must never change."""

import json
import os
from pathlib import Path

import pytest
import safetensors.torch
import torch
from support import assert_close

from spkid_torch import Identifier, ModelFileError
from spkid_torch.storage import FORMAT_VERSION

STORED = Path(__file__).with_name("stored")
FILES = sorted(STORED.glob("*/*.safetensors"))


def probes():
    """Two buzzes under moving resonances, in closed form so that no release changes them."""
    t = torch.arange(16000, dtype=torch.float64) / 16000
    harmonics = torch.arange(1, 41)[:, None]
    return [
        (
            torch.sin(2 * torch.pi * pitch * harmonics * t)
            * (1.1 + torch.sin(harmonics / 2 + 9 * t))
            / harmonics
        ).sum(0)
        for pitch in (170, 195)
    ]


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_stored_model_opens_whole_and_scores_the_same(path, device, tmp_path):
    expected = json.loads(path.with_suffix(".json").read_text(encoding="utf-8"))
    Identifier.load(path).save(tmp_path / "again.safetensors")
    for file in path, tmp_path / "again.safetensors":
        identifier = Identifier.load(file, device=device)
        assert [{**s, "ids": 0} for s in identifier.info()["speakers"]] == [
            {**s, "ids": 0} for s in expected["speakers"]
        ]
        assert (identifier.threshold() is None) == (expected["threshold"] is None)
        if expected["threshold"] and identifier.model.kind != "supervectors":  # Theirs was unsafe.
            assert identifier.threshold() == pytest.approx(expected["threshold"], 1e-3)
        assert_close(identifier.score(probes(), 16000), expected["scores"], 2e-3)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_kind_is_stored_in_every_format(version):
    kinds = {Identifier.load(path).model.kind for path in STORED.glob(f"{version}/*.safetensors")}
    assert kinds >= {"codebooks", "mixtures", "supervectors"}


@pytest.mark.parametrize("name", ["vq", "hwd", "supervector"])
def test_a_format_1_model_can_be_enrolled_into(name, voices, tmp_path):
    identifier, clips = Identifier.load(STORED / f"1/{name}.safetensors"), voices["synthetic-020"]
    before = identifier.score(clips)
    identifier.enroll("Ada", clips)
    identifier.save(tmp_path / "model")
    after = Identifier.load(tmp_path / "model").score(clips)
    assert_close(after[:, :-1], before)
    assert after.mean(0).argmax() == before.shape[1]


def test_damaged_foreign_and_newer_files_are_named(tmp_path):
    whole, path = FILES[0].read_bytes(), tmp_path / "model.safetensors"
    flipped = whole[:-5] + bytes([whole[-5] ^ 1]) + whole[-4:]
    torch.save({"codes": torch.zeros(3)}, tmp_path / "pickle")
    for content, words in [
        *((whole[:length], "cut short") for length in (0, 5, 200, len(whole) - 1)),
        ((tmp_path / "pickle").read_bytes(), "not a model file"),
        (safetensors.torch.save({"weight": torch.zeros(3)}), "not a model of spkid_torch"),
        (whole.replace(b'"format_version":"1"', b'"format_version":"9"'), "version 9.*upgrade"),
        (flipped, "damaged"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ModelFileError, match=f"model.safetensors: .*{words}"):
            Identifier.load(path)


def test_saving_keeps_a_link_and_the_files_permissions(tmp_path):
    real, link = tmp_path / "real.safetensors", tmp_path / "link.safetensors"
    real.touch(0o600)
    link.symlink_to(real)
    Identifier.load(FILES[0]).save(link)
    assert link.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o600
    assert Identifier.load(real).speakers


@pytest.mark.parametrize("source", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_no_damage_to_a_tensors_name_type_or_shape_passes(source, tmp_path):
    whole, path = source.read_bytes(), tmp_path / "model.safetensors"
    end = 8 + int.from_bytes(whole[:8], "little")
    header = json.loads(whole[8:end])
    for name in header.keys() - {"__metadata__"}:
        entry, others = header[name], {k: v for k, v in header.items() if k != name}
        kind = {"F32": "I32", "I64": "F64", "I8": "U8"}.get(entry["dtype"], "I8")
        for changed in (
            {f"{name}x": entry},
            {name: entry | {"dtype": kind}},
            {name: entry | {"shape": [*entry["shape"], 1]}},
        ):
            text = json.dumps(others | changed).encode()
            path.write_bytes(len(text).to_bytes(8, "little") + text + whole[end:])
            with pytest.raises(ModelFileError, match="damaged"):
                Identifier.load(path)


def test_a_model_in_a_latin_1_folder(tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9") / "model.safetensors"
    Identifier.load(FILES[0]).save(path)
    assert Identifier.load(path).speakers == Identifier.load(FILES[0]).speakers
