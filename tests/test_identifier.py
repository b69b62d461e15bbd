import numpy as np
import pytest
import soundfile
import soxr
import torch
from data.recordings import ffmpeg
from support import assert_close, train

from spkid_torch import AudioError, Identifier, SettingError, SpkidError
from spkid_torch.corpora import synthetic
from spkid_torch.evaluation.metrics import DetCurve


@pytest.fixture(params=["pndm_gvq", "gmm", "supervector"])
def identifier(request, trained, device):
    return Identifier.load(trained(request.param), device=device)


@pytest.fixture
def clip(voices):
    return voices["synthetic-002"][7]


def best(identifier, audio):
    return [match.candidates[0].speaker for match in identifier.identify(audio)]


def test_scores_and_matches_agree(identifier, voices):
    files = [voices[name][7] for name in identifier.speakers]
    scores, matches = identifier.score(files), identifier.identify(files, top=3)
    assert scores.shape == (4, 4)
    assert scores.device.type == identifier.device.type
    assert [match.path for match in matches] == list(map(str, files))
    for row, match in zip(scores, matches, strict=True):
        values, places = row.topk(3)
        assert [each.speaker for each in match.candidates] == [
            identifier.speakers[i] for i in places
        ]
        assert_close([match.score, *(each.score for each in match.candidates[1:])], values)
    assert identifier.score([]).shape == (0, 4)
    assert identifier.identify([]) == []


def test_every_way_of_giving_a_clip(identifier, clip):
    floats, integers = (soundfile.read(clip, dtype=kind)[0] for kind in ("float64", "int16"))
    expected = identifier.score([clip])
    for given in [
        (clip,),
        (str(clip),),
        (iter([clip]),),
        ((floats, 16000),),
        ([(integers, 16000)],),
        (floats, 16000),
        ([torch.from_numpy(integers)], 16000),
        (torch.from_numpy(floats)[None], 16000),
        ([np.stack([floats, floats])], 16000),
    ]:
        assert_close(identifier.score(*given), expected, 1e-3)
    with pytest.raises(AudioError, match="no sample rate"):
        identifier.score(floats)
    with pytest.raises(SettingError, match="channels or a batch"):
        identifier.score(np.stack([floats, floats]), 16000)


def test_the_same_speech_in_other_forms_names_the_same_speaker(identifier, clip, tmp_path):
    samples, _ = soundfile.read(clip, dtype="float32")
    high, gap = soxr.resample(samples, 16000, 48000), np.zeros(80000, "f4")
    ffmpeg("mp3", "libmp3lame")(tmp_path / "a.mp3", samples)
    ffmpeg("ipod", "aac")(tmp_path / "a.m4a", samples)
    forms = [
        (np.stack([high, 0.5 * high]), 48000),
        ((3277 * samples).astype("i2"), 16000),
        (np.concatenate([gap, samples[:20000], gap, samples[20000:], gap]), 16000),
        tmp_path,
    ]
    assert best(identifier, forms) == 5 * best(identifier, clip)


def test_a_channel_can_be_chosen(trained, voices):
    stereo = np.stack([soundfile.read(voices[f"synthetic-00{i}"][0])[0] for i in (1, 3)]), 16000
    names = [best(Identifier.load(trained("gmm"), channel=side), stereo) for side in (0, 1)]
    assert names == [["synthetic-001"], ["synthetic-003"]]


def test_clips_that_cannot_be_judged_get_errors_and_the_rest_answers(identifier, clip):
    samples, _ = soundfile.read(clip)
    telephone = soxr.resample(samples, 16000, 8000)
    bad = {
        "silence": (0 * samples, 16000),
        "too short": (samples[:3000], 16000),
        "NaN": (np.where(samples > 0.3, np.nan, samples), 16000),
        "sample_rate=8000": (telephone, 8000),
        "telephone band": (soxr.resample(telephone, 8000, 16000), 16000),
        "gone.wav: no such file": "gone.wav",
    }
    first, *failed, last = identifier.identify([clip, *bad.values(), clip])
    assert first.error is None
    assert first.candidates[0].speaker == last.candidates[0].speaker
    for words, match in zip(bad, failed, strict=True):
        assert words in match.error
        assert (match.speaker, match.score, match.candidates) == (None, None, [])
    with pytest.raises(AudioError, match=r"gone\.wav"):
        identifier.score([clip, "gone.wav"])


@pytest.mark.parametrize("recipe", ["gmm", "supervector"])
def test_a_telephone_model_takes_any_rate(tmp_path, clip, recipe):
    train(tmp_path, f"model={recipe}", "features.sample_rate=8000", "validate=false")
    telephone = soxr.resample(soundfile.read(clip)[0], 16000, 8000)
    identifier = Identifier.load(tmp_path / "model.safetensors")
    assert best(identifier, [clip, (telephone, 8000)]) == ["synthetic-002"] * 2


def test_a_closed_set_until_it_is_calibrated(trained, voices):
    identifier = Identifier.load(trained("gmm"))
    strangers = [path for name in list(voices)[4:] for path in voices[name][:4]]
    assert identifier.threshold() is None
    for call in (
        lambda: identifier.verify("synthetic-000", strangers[0]),
        lambda: identifier.identify(strangers[0], false_accept=0.1),
    ):
        with pytest.raises(SettingError, match="spkid calibrate"):
            call()
    with pytest.raises(SettingError, match="needs 19"):
        identifier.calibrate(strangers[:10])
    identifier.calibrate(strangers, false_accept=0.2)
    named = [
        sum(m.speaker is not None for m in identifier.identify(strangers, false_accept=rate))
        for rate in (None, 0.05)
    ]
    assert named == pytest.approx([20, 4], abs=1)
    own = voices["synthetic-001"][7]
    assert identifier.verify("synthetic-001", own)
    assert not identifier.verify("synthetic-003", own)


def test_a_timeline_finds_turns_and_leaves_out_a_long_silence(trained):
    parts = [synthetic.waveform(speaker, 20, seconds=6) for speaker in (0, 3, 1, 0)]
    parts.insert(2, np.zeros(64000, "f4"))
    turns = Identifier.load(trained("gmm")).timeline(np.concatenate(parts), 16000)
    assert [turn.speaker[-1] for turn in turns] == ["0", "3", "1", "0"]
    edges = [edge for turn in turns for edge in (turn.start, turn.end)]
    assert edges == pytest.approx([0, 6, 6, 12, 16, 22, 22, 28], abs=0.6)


@pytest.mark.parametrize("samples", [4000, 4801, 9000])
def test_a_timeline_of_a_brief_clip_is_one_turn(identifier, samples):
    turns = identifier.timeline(synthetic.waveform(0)[:samples], 16000)
    assert [(turn.start, turn.end) for turn in turns] == [(0, samples // 160 / 100)]


def test_the_figures_can_be_had_from_the_scores(identifier, voices):
    later = {name: voices[name][6:] for name in identifier.speakers}
    clips = [clip for clips in later.values() for clip in clips]
    evaluation, own = identifier.evaluate(later), torch.eye(4).repeat_interleave(2, 0).bool()
    assert_close(evaluation.scores, identifier.score(clips, normalised=True))
    for key, normalised in ("eer", True), ("raw_eer", False):
        scores = identifier.score(clips, normalised=normalised).cpu()
        assert evaluation.figures[key] == DetCurve.of(scores[own], scores[~own]).equal_error_rate()


def test_a_clip_that_is_given_many_times_counts_once(trained, voices):
    identifier, stranger = Identifier.load(trained("gmm")), voices["synthetic-020"][0]
    with pytest.raises(SettingError, match="needs 19 strangers' scores, and there are 1;"):
        identifier.calibrate([stranger] * 19)
    clip = voices["synthetic-001"][7]
    evaluation = identifier.evaluate({"synthetic-001": [clip] * 3}, [stranger] * 2)
    assert (evaluation.figures["clips"], evaluation.figures["strangers"]) == (1, 1)
    assert "counts once" in evaluation.warnings[0]
    with pytest.raises(SpkidError, match="under another name"):
        identifier.evaluate({"synthetic-001": clip, "synthetic-002": clip})


def test_many_like_errors_become_one_with_a_count(identifier):
    with pytest.raises(AudioError) as caught:
        identifier.score([*(f"gone/{n}.wav" for n in range(1500)), (np.zeros(16000), 16000)])
    first, second = str(caught.value).splitlines()
    assert first.startswith("gone/0.wav: no such file")
    assert first.endswith("(and 1,499 more like it)")
    assert "silence" in second
    assert len(caught.value.args) == 1501
