import numpy as np
import pytest
import soundfile
import soxr
from recordings import RATE, dither, ffmpeg, rounded, voice

from spkid_torch.audio.speech import load_speech
from spkid_torch.errors import AudioError

VOICE = voice()


def load(samples, rate=RATE, **options):
    return load_speech((samples, rate), RATE, **options)


def noise(seconds, level):
    return np.random.default_rng(1).normal(0, level, round(seconds * RATE))


def through_telephone(samples, rate=RATE):
    return rounded(soxr.resample(soxr.resample(samples, RATE, 8000), 8000, rate))


def test_level_and_offset_do_not_matter():
    speech = load(VOICE)
    assert np.abs(speech.samples).max() == pytest.approx(0.5)
    assert speech.samples.mean() == pytest.approx(0, abs=1e-7)
    np.testing.assert_allclose(load(0.01 * VOICE + 0.3).samples, speech.samples, atol=1e-5)


@pytest.mark.parametrize("gain", [1, 0.001, 30])
@pytest.mark.parametrize("gap", [np.zeros(RATE), np.full(RATE, 0.9), dither(1)])
def test_digital_silence_is_cut_out_at_any_level(gap, gain):
    speech = load(gain * np.concatenate([gap, VOICE[:RATE], gap, VOICE[RATE:], gap]))
    np.testing.assert_allclose(speech.samples, load(VOICE).samples, atol=1e-6)
    np.testing.assert_array_equal(speech.blocks, np.r_[100:200, 300:400])


def test_soft_sounds_survive_in_a_recording_that_is_mostly_zeros():
    sound = rounded(np.concatenate([VOICE[:4000], VOICE[:1600] / 300]))
    assert len(load(np.pad(sound, 30 * RATE)).blocks) == 35


def test_a_very_quiet_room_is_not_digital_silence():
    assert len(load(np.concatenate([VOICE, rounded(noise(1, 1 / 32768))])).blocks) == 300


@pytest.mark.parametrize("rate", [RATE, 44100])
@pytest.mark.parametrize("samples", [np.zeros(48000), np.full(48000, 0.3), dither(3)])
def test_digital_silence_alone_is_refused(samples, rate):
    with pytest.raises(AudioError, match="waveform: is digital silence"):
        load(samples, rate)


@pytest.mark.parametrize("samples", [VOICE[:1], VOICE[:3999], np.pad(VOICE[:1600], RATE)])
def test_too_little_sound_is_refused(samples):
    with pytest.raises(AudioError, match=r"too short.*0\.25 s"):
        load(samples)


def test_the_shortest_clips_are_accepted():
    assert len(load(VOICE[:4000]).blocks) == 25
    assert len(load(VOICE[:640], shortest=0.04, longest_pause=0).blocks) == 4


@pytest.mark.parametrize("level", [1e-4, 3e-3])
def test_long_pauses_are_cut_down_and_short_ones_stay(level):
    parts = [VOICE, np.zeros(RATE // 2), VOICE, np.zeros(20 * RATE), VOICE]
    noisy = np.concatenate(parts) + noise(26.5, level)
    assert len(load(noisy).blocks) == 2650
    speech = load(noisy, longest_pause=1)
    assert set(range(500)) | set(range(2400, 2650)) <= set(speech.blocks)
    assert len(speech.blocks) == pytest.approx(750, abs=15)
    assert len(speech.samples) == 160 * len(speech.blocks)


def test_a_steady_sound_has_no_pauses():
    assert len(load(noise(5, 0.1), longest_pause=0.5).blocks) == 500


def test_the_digest_sees_one_changed_sample_but_not_the_settings():
    changed = VOICE.copy()
    changed[1001] += 1 / 32768
    assert load(changed).digest != load(VOICE).digest == load(VOICE, longest_pause=0).digest


@pytest.mark.parametrize("rate", [16000, 44100, 48000])
def test_upsampled_telephone_speech_is_flagged(rate):
    assert load(through_telephone(VOICE, rate), rate).narrowband
    assert not load(rounded(soxr.resample(VOICE, RATE, rate)), rate).narrowband
    assert not load_speech((through_telephone(VOICE, rate), rate), 8000).narrowband


def test_mp3_and_a_splice_do_not_hide_the_telephone(tmp_path):
    samples = through_telephone(voice(3))
    samples[10_050:20_050] = 0
    ffmpeg("mp3", "libmp3lame")(tmp_path / "a.mp3", samples)
    assert load_speech(tmp_path / "a.mp3", RATE).narrowband


def test_bandwidth_of_real_speech(shared):
    paths = sorted((shared / "corpora").rglob("*.flac"))[::15]
    assert not any(load_speech(path, RATE).narrowband for path in paths)
    copies = [through_telephone(soundfile.read(path)[0]) for path in paths]
    assert np.mean([load(samples).narrowband for samples in copies]) > 0.95
