"""Renaming, merging and removing without the audio, and handing vectors and graphs on."""

import json

import numpy as np
import onnxruntime
import pytest
import soundfile
from support import assert_close, spkid

from spkid_torch import Identifier, SpkidError


@pytest.fixture(params=["campplus", "supervector"])
def made(request, voices):
    """Makes a model of `{name: (speaker, clips)}`."""
    if request.param == "campplus":
        request.getfixturevalue("pretrained")

    def make(**people):
        identifier = Identifier.create()
        identifier.enroll({k: voices[f"synthetic-00{n}"][part] for k, (n, part) in people.items()})
        return identifier

    return make


def same(one, other, voices):
    samples = soundfile.read(voices["synthetic-000"][7])[0]
    probes = [(samples, 16000), (samples[::2], 8000)]
    assert one.info()["speakers"] == other.info()["speakers"]
    assert_close(one.score(probes), other.score(probes), 0.02)


def test_merging_speakers_and_files_equals_enrolling_at_once(made, voices, tmp_path):
    whole = made(Ada=(0, np.s_[:3]), Bo=(1, np.s_[:2]))
    one = made(A=(0, np.s_[:1]), Twin=(0, np.s_[1:2]))
    one.merge("A", "Twin")
    one.rename("A", "Ada")
    made(Ada=(0, np.s_[2:3]), Bo=(1, np.s_[:2])).save(tmp_path / "other")
    for _ in range(2):
        one.merge(tmp_path / "other")
        same(one, whole, voices)
    for call, words in [
        (lambda: one.rename("Ada", "Bo"), "merge them"),
        (lambda: one.merge(made(Cy=(1, np.s_[:1]))), "enrolled here as Bo"),
    ]:
        with pytest.raises(SpkidError, match=words):
            call()


def test_removing_a_clip_and_replacing_equal_never_having_enrolled(made, voices):
    expected, more = (
        made(Bo=(1, np.s_[:1]), Ada=(0, np.s_[:2])),
        made(Bo=(1, np.s_[:1]), Ada=(0, np.s_[:3])),
    )
    clips, replaced = voices["synthetic-000"], Identifier(more.stored)
    by_id = more.info()["speakers"][1]["ids"][2]
    if more.model.kind == "supervectors":
        with pytest.raises(SpkidError, match="give the recording itself"):
            more.remove_clip(by_id)
    more.remove_clip(by_id if more.model.kind == "campplus" else clips[2])
    same(more, expected, voices)
    with pytest.raises(SpkidError, match="gone"):
        replaced.enroll("Ada", "gone.wav", replace=True)
    replaced.enroll("Ada", clips[:2], replace=True)
    same(replaced, expected, voices)


def test_every_command_has_json_even_for_errors(tmp_path, voices, monkeypatch):
    monkeypatch.chdir(tmp_path)
    clips = voices["synthetic-000"]
    for arguments, key, value in [
        (("enroll", "m", "--name", "A", *clips[:2]), "added", {"A": 2}),
        (("enroll", "m", "--name", "B", clips[2]), "speakers", ["A", "B"]),
        (("rename", "m", "A", "Ada"), "speakers", ["Ada", "B"]),
        (("merge", "m", "Ada", "B"), "speakers", ["Ada"]),
        (("remove", "m", "--clip", clips[0]), "notes", []),
        (("calibrate", "m", "--reset"), "calibrated", False),
        (("embed", *clips[:2], "--model", "m", "--out", "a.npz"), "path", "a.npz"),
        (("embed", clips[0], "--out", "a.ark"), "path", "a.ark"),
        (("remove", "m"), "error", "give either names or --clip"),
        (("export", "m", "m.txt"), "error", "m.txt: must end .onnx"),
    ]:
        assert json.loads(spkid(*arguments, "--json").stdout)[key] == value
    vectors = np.load("a.npz")["embeddings"]
    assert_close(np.linalg.norm(vectors, axis=1), [1, 1])
    key, _, rest = (tmp_path / "a.ark").read_bytes().partition(b" \0BFV \4")
    assert (key, int.from_bytes(rest[:4], "little")) == (b"000", vectors.shape[1])
    assert_close(np.frombuffer(rest[4:], "<f4").copy(), vectors[0])


@pytest.mark.parametrize("recipe", ["campplus", "pndm", "gmm"])
def test_the_exported_graph_gives_the_same_names(request, trained, voices, tmp_path, recipe):
    four = dict(list(voices.items())[:4])
    if recipe == "campplus":
        identifier = Identifier.create(model=request.getfixturevalue("pretrained"))
        identifier.enroll({name: paths[:2] for name, paths in four.items()})
    else:
        identifier = Identifier.load(trained(recipe))
    identifier.export(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    facts = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    assert (facts["threshold"], facts["sample_rate"]) == (identifier.threshold(), 16000)
    for paths, count in zip(four.values(), [48000, 31840, 16000, 40160], strict=True):
        samples = soundfile.read(paths[7], dtype="float32")[0][:count]
        (scores,) = session.run(None, {"waveform": samples[None]})
        assert (
            facts["names"][scores.argmax()]
            == identifier.identify(samples, 16000)[0].candidates[0].speaker
        )
        assert_close(scores, identifier.score(samples, 16000, normalised=True), 0.05)
