"""The pretrained encoder, its weights, VAD and the telephone band."""

import http.server
import threading
from contextlib import contextmanager

import numpy as np
import onnxruntime
import pytest
import soundfile
import soxr
import torch
from data.recordings import ffmpeg
from support import assert_close, spkid, train
from torchaudio.compliance.kaldi import fbank

from experiments import campplus_reference
from spkid_torch import MFCC, AudioError, FeatureSettings, Frames, Identifier, kernels, weights
from spkid_torch.audio import vad
from spkid_torch.audio.conditions import Conditions
from spkid_torch.corpora import synthetic
from spkid_torch.embedding import CAMPlusPlus


def test_filter_banks_are_kaldis(device):
    waves = [torch.from_numpy(synthetic.waveform(n, seconds=1 + n)) + 0.01 for n in range(2)]
    for ours, wave in zip(
        MFCC(FeatureSettings.fbank()).to(device)(waves).unpack(), waves, strict=True
    ):
        assert_close(ours - np.log(32768**2), fbank(wave[None], num_mel_bins=80), 2e-3)


@pytest.mark.parametrize("backend", ["torch", "fastest"])
@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1e-5), (None, 8e-3)])
def test_a_batch_equals_the_plain_network_on_each_clip(pretrained, device, backend, dtype, error):
    state, seconds = torch.load(weights.path()), [0.3, 2.03, 4.51, 1, 4.02, 0.52]
    waves = [synthetic.waveform(n, seconds=length) for n, length in enumerate(seconds)]
    frames = MFCC(FeatureSettings.fbank())(waves)
    expected = [campplus_reference.embed(state, clip[None]) for clip in frames.centred().unpack()]
    with kernels.use(backend):
        found = CAMPlusPlus().to(device)(frames.to(device), dtype).cpu()
    assert torch.cosine_similarity(found, torch.cat(expected)).min() > 1 - error


def sileros_own(clip):
    """Their ONNX graph, a chunk at a time."""
    graph = vad.find_spec("silero_vad").origin.replace("__init__.py", "data/silero_vad.onnx")
    session, state = onnxruntime.InferenceSession(graph), np.zeros((2, 1, 128), np.float32)
    padded = np.pad(clip, (vad.CONTEXT, -len(clip) % vad.CHUNK))[None]
    for at in range(0, len(clip), vad.CHUNK):
        chunk = padded[:, at : at + vad.CONTEXT + vad.CHUNK]
        chance, state = session.run(None, {"input": chunk, "state": state, "sr": np.array(16000)})
        yield chance.item()


def test_vad_is_sileros_whatever_the_batch():
    clips = [synthetic.waveform(n, seconds=length) for n, length in enumerate([0.3, 2, 1.7])]
    for clip, ours in zip(clips, vad.by_chunk(clips), strict=True):
        assert_close(ours, np.array([*sileros_own(clip)], np.float32), 1e-3)


@pytest.mark.parametrize(("margin", "kept"), [(0, [0, 4]), (0.01, [0, 1, 3, 4, 5])])
def test_a_margin_is_kept_around_speech(margin, kept):
    chances = np.array([1, 0, 0, 0, 1, 0, 0.0])
    assert np.flatnonzero(vad.near_speech(chances, margin)).tolist() == kept


@contextmanager
def hub(content):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if content else 404)
            self.end_headers()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/file"
        server.shutdown()


def test_only_the_published_weights_are_kept(pretrained, tmp_path, monkeypatch):
    whole = weights.path().read_bytes()
    monkeypatch.setenv("SPKID_WEIGHTS", str(tmp_path / "new"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for offline, content, words in [
        ("1", whole, "SPKID_OFFLINE"),
        ("0", b"", "404"),
        ("0", whole[:999], "only part"),
        ("0", whole, ""),
    ]:
        with hub(content) as url:
            monkeypatch.setattr(weights, "URL", url)
            monkeypatch.setenv("SPKID_OFFLINE", offline)
            done = spkid("download")
        assert (done.exit_code, words in done.stderr) == (2 * bool(words), True)
        assert [f.stat().st_size for f in tmp_path.glob("new/*")] == [len(whole)] * (not words)


def test_without_weights_the_supervector_is_made_and_one_line_says_so(tmp_path, voices, caplog):
    clips = "--name", "Ada", *voices["synthetic-000"]
    assert spkid("enroll", tmp_path / "m", *clips).exit_code == 0
    assert Identifier.load(tmp_path / "m").info()["kind"] == "supervectors"
    assert ["supervector" in line for line in caplog.text.splitlines()] == [True]
    assert spkid("enroll", tmp_path / "n", "--model", "campplus", *clips).exit_code == 2


def test_a_model_file_needs_no_weights_and_keeps_its_encoder(
    pretrained, tmp_path, voices, monkeypatch
):
    path, clips = tmp_path / "m", voices["synthetic-000"]
    assert spkid("enroll", path, "--name", "Ada", *clips[:3]).exit_code == 0
    assert 27e6 < path.stat().st_size < 30e6
    monkeypatch.delenv("SPKID_WEIGHTS")
    assert (
        "another" in spkid("enroll", path, "--model", "supervector", "--name", "B", clips[4]).stderr
    )
    assert Identifier.load(path).verify("Ada", clips[5]).probability > 0.5


def test_it_trains_beside_the_papers_methods(pretrained, tmp_path):
    assert train(tmp_path, "model=campplus", "backend=torch")["accuracy"] >= 0.75
    assert Identifier.load(tmp_path / "model.safetensors").threshold() > 0


def test_an_onnx_encoder(pretrained, tmp_path, voices):
    campplus_reference.export(torch.load(weights.path()), graph := tmp_path / "encoder.onnx")
    clips, ours = voices["synthetic-000"], Identifier.create()
    assert (
        spkid("enroll", tmp_path / "m", "--encoder", graph, "--name", "Ada", clips[0]).exit_code
        == 0
    )
    graph.write_bytes(b"not a graph")
    ours.enroll("Ada", clips[0])
    assert_close(Identifier.load(tmp_path / "m").score(clips[1:3]), ours.score(clips[1:3]), 0.02)
    assert (
        "not an ONNX"
        in spkid("enroll", tmp_path / "n", "--encoder", graph, "--name", "A", clips[0]).stderr
    )
    assert isinstance(ours.mfcc([synthetic.waveform(0)]), Frames)


@pytest.fixture(params=["campplus", "supervector"])
def model(request):
    return request.getfixturevalue("pretrained") if request.param == "campplus" else request.param


def names(identifier, audio, *rate):
    return [
        m.candidates[0].speaker if m.candidates else m.error
        for m in identifier.identify(audio, *rate)
    ]


def test_noise_gets_no_name_and_speech_in_it_does(model, people):
    identifier, random = Identifier.create(model=model), np.random.default_rng(0)
    identifier.enroll({str(n): paths[:5] for n, paths in enumerate(people[:4])})
    noise = np.fft.irfft(np.fft.rfft(random.normal(size=160000)) / np.sqrt(np.arange(1, 80002)))
    noise *= 0.002 / noise.std()
    assert "holds no speech" in names(identifier, noise, 16000)[0]
    for call in identifier.enroll, identifier.verify:
        with pytest.raises(AudioError, match="holds no speech"):
            call("0", noise, 16000)
    brief = [soundfile.read(paths[8])[0][8000:32000] for paths in people[:4]]
    buried = [noise + np.pad(clip, (70000, 66000)) for clip in brief]
    assert names(identifier, buried, 16000) == list("0123")


def test_telephone_audio_either_way_round(model, people, tmp_path):
    def call(path):
        samples = torch.from_numpy(soundfile.read(path, dtype="float32")[0])
        return Conditions().apply("telephone", samples, 16000, 0).numpy()

    identifier = Identifier.create(model=model)
    identifier.enroll({str(n): paths[:6] for n, paths in enumerate(people[:3])})
    identifier.enroll("3", [(soxr.resample(call(p), 16000, 8000), 8000) for p in people[3][:6]])
    identifier.save(tmp_path / "m")
    identifier, later = Identifier.load(tmp_path / "m"), [paths[8] for paths in people[:4]]
    (tmp_path / "opus").mkdir()
    for number, path in enumerate(later):
        ffmpeg("ogg", "libopus")(tmp_path / f"opus/{number}.opus", call(path))
    eight = [(soxr.resample(soundfile.read(path)[0], 16000, 8000), 8000) for path in later]
    for audio in later, eight, [(call(path), 16000) for path in later], tmp_path / "opus":
        assert names(identifier, audio) == list("0123")
    guests = [(call(path), 16000) for paths in people[4:] for path in paths[:4]]
    assert sum(match.speaker is not None for match in identifier.identify(guests)) <= 3


def test_calibration_holds_for_each_speaker(model, people, shared):
    strangers = sorted((shared / "corpora/strangers").rglob("*.flac"))[:39]
    identifier = Identifier.create(model=model)
    identifier.enroll({str(n): paths[:3] for n, paths in enumerate(people[:3])})
    identifier.calibrate(strangers, false_accept=0.1)
    identifier.remove("0")
    for name, column in zip("12", identifier.score(strangers).T, strict=True):
        passing = [bool(identifier.verify(name, strangers[at])) for at in column.topk(8).indices]
        assert 2 <= sum(passing) <= 5


def test_a_strangers_clip_without_speech_is_left_out(people):
    (identifier := Identifier.create()).enroll({"a": people[0][:5], "b": people[1][:5]})
    noise = np.random.default_rng(0).normal(0, 0.1, 48000), 16000
    strangers, tests = [*people[2], *people[3], *people[4]], {"a": people[0][5:]}
    assert identifier.calibrate(strangers) == []
    threshold, figures = identifier.threshold(), identifier.evaluate(tests, people[5]).figures
    (warning,) = identifier.calibrate([noise, *strangers])
    assert "too little speech" in warning
    assert identifier.threshold() == pytest.approx(threshold, 1e-4)
    evaluation = identifier.evaluate(tests, [*people[5], noise])
    assert (evaluation.figures, evaluation.warnings) == (figures, [warning])
    with pytest.raises(AudioError, match="holds no speech"):
        identifier.calibrate([noise])
