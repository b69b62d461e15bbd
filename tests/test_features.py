import numpy as np
import pytest
import soundfile
import torch
from support import assert_close, configured
from torchaudio.functional import compute_deltas

from spkid_torch import MFCC, AudioError, FeatureSettings, SettingError
from spkid_torch.corpora import synthetic
from spkid_torch.training.presets import front_end

RECIPES = [FeatureSettings(dim=30), FeatureSettings(dim=90), FeatureSettings.htk()]


def waveforms(*samples):
    return [torch.from_numpy(synthetic.waveform(i, seconds=12)[:n]) for i, n in enumerate(samples)]


@pytest.mark.parametrize(
    ("number", "changes"),
    [(4, {"min_filters": 23}), (6, {"min_filters": 24, "low_hz": 125, "high_hz": 7800})],
)
def test_agrees_with_htk(shared, device, number, changes):
    samples, _ = soundfile.read(shared / "htk/test.wav", dtype="float32")
    htk = np.fromfile(shared / f"htk/test.wav.fea_htk.{number}", ">f4", offset=12)
    expected = htk.astype("f4").reshape(-1, 3, 13)[:, :, :12].reshape(-1, 36)
    mfcc = MFCC(FeatureSettings.htk(power=True, **changes)).to(device)
    assert np.abs(mfcc([torch.from_numpy(samples)]).values.cpu().numpy() - expected).max() < 1e-3


def test_fan_and_roscas_nine_steps(device):
    (waveform,) = waveforms(5000)
    mel = 1127 * np.log1p(np.arange(257) * 16000 / 512 / 700)
    corners = np.linspace(0, mel[-1], 18)
    bank = np.array([np.interp(mel, corners[m : m + 3], [0, 1, 0]) for m in range(16)])
    dct = np.cos(np.pi / 16 * np.outer(np.arange(16), np.arange(16) + 0.5)) * np.sqrt(2 / 16)
    rows = []
    for start in range(0, 5000 - 511, 256):
        block = 32768 * waveform[start : start + 512].double().numpy()
        block = block - 0.97 * np.append(block[0], block[:-1])
        rows.append((dct @ np.log(bank @ np.abs(np.fft.rfft(block * np.hamming(512))) ** 2))[1:])
    cepstra = torch.tensor(rows - np.mean(rows, 0))
    expected = torch.cat([cepstra, compute_deltas(cepstra.T).T], 1)
    assert_close(MFCC(FeatureSettings(dim=30)).to(device)([waveform]).values, expected, 1e-3)


@pytest.mark.parametrize("settings", RECIPES)
def test_a_batch_equals_its_clips(device, settings):
    mfcc, clips = MFCC(settings).to(device), waveforms(512, 16001, 700, 190000, 4096)
    clips[2] = 1e-3 * clips[2]
    for clip, frames in zip(clips, mfcc(clips).unpack(), strict=True):
        count = (len(clip) - settings.frame_samples) // settings.hop_samples + 1
        assert frames.shape == (count, settings.dim)
        assert_close(frames, mfcc([clip]).values, 1e-3)


def test_the_configs_are_the_classes_recipes():
    assert front_end(configured("model=vq")["features"]).settings == FeatureSettings()
    assert front_end(configured("model=gmm_mmd")["features"]).settings == FeatureSettings.htk()
    assert configured("model=gmm", "features=fan_rosca")["features"]["dim"] == 40


def test_impossible_input_is_named():
    with pytest.raises(SettingError, match=r"features\.dim=40: must be a multiple of 3"):
        FeatureSettings.htk(dim=40)
    with pytest.raises(SettingError, match="finer than the spectrum"):
        MFCC(FeatureSettings(dim=500))
    with pytest.raises(AudioError, match="waveform 1"):
        MFCC()(waveforms(600, 100))
