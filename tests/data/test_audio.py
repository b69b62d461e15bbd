import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile
import soxr
import torch
from recordings import (
    RATE,
    dither,
    ffmpeg,
    flac_stating,
    likeness,
    shortened_sphere,
    sndfile,
    streamed_wav,
    voice,
)

from spkid_torch.audio import decoding as audio
from spkid_torch.audio.clips import Clip
from spkid_torch.audio.speech import load_speech
from spkid_torch.errors import AudioError

VOICE = voice()
INTEGERS = (VOICE * 32768).astype(np.int16)
CLEAN = load_speech((VOICE, RATE), RATE)

LOSSLESS = {
    "wav": sndfile("WAV"),
    "wav-24": sndfile("WAV", "PCM_24"),
    "wav-32": sndfile("WAV", "PCM_32"),
    "wav-float": sndfile("WAV", "FLOAT"),
    "wav-double": sndfile("WAV", "DOUBLE"),
    "wav-24-big-endian": sndfile("WAV", "PCM_24", "BIG"),
    "wav-extensible": sndfile("WAVEX"),
    "wav-length-0": streamed_wav(0),
    "wav-length-ffffffff": streamed_wav(0xFFFFFFFF),
    "wav-length-of-sox": streamed_wav(0x7FFFF000),
    "rf64": sndfile("RF64"),
    "w64": sndfile("W64"),
    "aiff": sndfile("AIFF"),
    "sphere": sndfile("NIST"),
    "sphere-big-endian": sndfile("NIST", endian="BIG"),
    "sphere-shorten": shortened_sphere,
    "flac": sndfile("FLAC"),
    "flac-length-0": flac_stating(0),
}
LOSSY = {
    "wav-8": sndfile("WAV", "PCM_U8"),
    "mu-law": sndfile("WAV", "ULAW"),
    "a-law": sndfile("WAV", "ALAW"),
    "gsm": sndfile("WAV", "GSM610"),
    "vorbis": sndfile("OGG", "VORBIS"),
    "opus": ffmpeg("ogg", "libopus"),
    "mp3": ffmpeg("mp3", "libmp3lame"),
    "mp3-length-0": ffmpeg("mp3", "libmp3lame", write_xing="0", id3v2_version="0"),
    "m4a": ffmpeg("ipod", "aac", movflags="faststart"),
    "mp4-of-safari": ffmpeg("mp4", "aac", movflags="empty_moov", frag_duration="500000"),
    "aac": ffmpeg("adts", "aac"),
    "webm": ffmpeg("webm", "libopus"),
    "webm-length-0": ffmpeg("webm", "libopus", live="1"),
}
FORMATS = LOSSLESS | LOSSY


def written(folder, kind, samples=VOICE, name="clip.wav"):
    FORMATS[kind](folder / name, samples)
    return folder / name


def refusal(source, sample_rate=RATE, **options):
    with pytest.raises(AudioError) as error:
        load_speech(source, sample_rate, **options)
    message = str(error.value)
    assert message.startswith(f"{audio.name_of(source)}: ")
    assert "\n" not in message
    return message


@pytest.mark.parametrize("kind", LOSSLESS)
def test_lossless_formats_give_the_same_samples_and_digest(tmp_path, kind):
    speech = load_speech(written(tmp_path, kind), RATE)
    np.testing.assert_array_equal(speech.samples, CLEAN.samples)
    assert speech.digest == CLEAN.digest


@pytest.mark.parametrize("kind", LOSSY)
def test_lossy_formats_give_the_same_speech_under_any_name(tmp_path, kind):
    path = written(tmp_path, kind)
    speech = load_speech(path, RATE)
    assert likeness(speech.samples, CLEAN.samples) > (0.8 if kind == "gsm" else 0.9)
    assert not speech.narrowband
    for name in "clip", "clip.raw", "clip.mp3", "clip.aac", "clip.m3u8", "café: 100%d?.txt":
        path = path.rename(tmp_path / name)
        assert load_speech(str(path), RATE).digest == speech.digest


@pytest.mark.parametrize("kind", FORMATS)
def test_a_segment_is_that_part_of_the_whole(tmp_path, kind):
    path = written(tmp_path, kind)
    whole = audio.read_audio(path, RATE).samples[20000:28000]
    part = audio.read_audio(Clip(path, start=1.25, end=1.75), RATE).samples
    assert len(part) == len(whole)
    assert likeness(part, whole) > 0.98
    assert "past the end" in refusal(Clip(path, start=1, end=3))
    assert "past the end" in refusal(Clip(path, start=5))


def test_a_segment_may_pass_the_end_by_a_rounding_error(tmp_path):
    assert len(load_speech(Clip(written(tmp_path, "wav"), start=1, end=2.01), RATE).blocks) == 100


@pytest.mark.parametrize("times", [(1, 1), (1, 0.5), (-1, 1), (np.nan, 1), (np.inf, None)])
def test_impossible_times(tmp_path, times):
    clip = Clip(written(tmp_path, "wav"), start=times[0], end=times[1])
    assert "impossible times" in refusal(clip)


@pytest.mark.parametrize("kind", [kind for kind in FORMATS if "length" not in kind])
def test_truncated_files_are_refused(tmp_path, kind, capfd):
    path = written(tmp_path, kind)
    os.truncate(path, path.stat().st_size * 7 // 10)
    assert "damaged" in refusal(path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("kind", ["wav", "flac", "mp3"])
def test_a_tag_after_the_audio_is_not_damage(tmp_path, kind):
    path = written(tmp_path, kind)
    path.write_bytes(path.read_bytes() + b"LYRICSBEGIN" + b"la " * 300 + b"TAG".ljust(128, b"\0"))
    assert len(load_speech(path, RATE).blocks) == pytest.approx(200, abs=3)


@pytest.mark.parametrize("kind", ["wav", "wav-8", "a-law", "mu-law", "gsm", "opus", "mp3", "m4a"])
def test_what_formats_make_of_digital_silence(tmp_path, kind):
    padded = np.concatenate([np.zeros(RATE, "f4"), VOICE, dither(1)])
    blocks = load_speech(written(tmp_path, kind, padded), RATE).blocks
    assert set(range(105, 295)) <= set(blocks) <= set(range(90, 330))
    assert "digital silence" in refusal(written(tmp_path, kind, np.zeros(RATE, "f4")))
    assert "digital silence" in refusal(written(tmp_path, kind, dither(1)))


def test_files_that_are_not_audio(tmp_path):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "page.mp3").write_text("<html>Not found</html>" * 100)
    (tmp_path / "noise.wav").write_bytes(np.random.default_rng(0).bytes(50_000))
    os.mkfifo(tmp_path / "pipe")
    assert "no such file" in refusal(tmp_path / "missing.wav")
    assert "no such file" in refusal("~nobody-at-all/missing.wav")
    assert "folder" in refusal(tmp_path)
    assert "empty" in refusal(tmp_path / "empty.wav")
    assert "not audio" in refusal(tmp_path / "page.mp3")
    assert "not audio" in refusal(tmp_path / "noise.wav")
    assert "pipe" in refusal(tmp_path / "pipe")
    assert "no samples" in refusal(written(tmp_path, "wav", np.zeros(0)))


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile clip.aac\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nclip.aac\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_opens_no_other_file(tmp_path, monkeypatch, playlist):
    monkeypatch.chdir(tmp_path)
    written(tmp_path, "aac", name="clip.aac")
    (tmp_path / "list.m3u8").write_text(playlist)
    assert "not audio" in refusal("list.m3u8")


def test_threads_agree_and_leave_no_file_open(tmp_path):
    paths = [written(tmp_path, kind, name=kind) for kind in ("flac", "m4a", "wav-length-0")] * 10
    digests = [load_speech(path, RATE).digest for path in paths[:3]] * 10
    before = len(os.listdir("/dev/fd"))  # noqa: PTH208
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda path: load_speech(path, RATE).digest, paths)) == digests
    assert len(os.listdir("/dev/fd")) <= before  # noqa: PTH208


@pytest.mark.parametrize("rate", [22050, 44100, 48000, 192000])
def test_higher_rates_are_resampled(tmp_path, rate):
    soundfile.write(tmp_path / "a.wav", soxr.resample(VOICE, RATE, rate) + 0.2, rate)
    samples = load_speech(tmp_path / "a.wav", RATE).samples
    np.testing.assert_allclose(samples[100:-100], CLEAN.samples[100:-100], atol=1e-3)


def test_telephone_speech_needs_a_telephone_model():
    source = (soxr.resample(VOICE, RATE, 8000), 8000)
    assert "features.sample_rate=8000" in refusal(source)
    assert len(load_speech(source, 8000).samples) == 16000


def test_channels_are_mixed_or_chosen(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.stack([VOICE[::-1], VOICE], axis=1), RATE)
    mixed = load_speech((VOICE + VOICE[::-1], RATE), RATE)
    np.testing.assert_allclose(load_speech(tmp_path / "a.wav", RATE).samples, mixed.samples)
    assert load_speech(tmp_path / "a.wav", RATE, channel=1).digest == CLEAN.digest
    assert "no channel 2" in refusal(tmp_path / "a.wav", channel=2)
    assert "no channel -1" in refusal(tmp_path / "a.wav", channel=-1)


@pytest.mark.parametrize("gain", [-1, -0.9, 0, 1])
def test_an_inverted_or_dead_channel_does_no_harm(gain):
    stereo = np.stack([gain * VOICE + 10 * dither(2), VOICE])
    samples = load_speech((stereo, RATE), RATE).samples
    np.testing.assert_allclose(np.abs(samples), np.abs(CLEAN.samples), atol=1e-3)


ARRAYS = {
    "float64": VOICE.astype(np.float64),
    "floats of integer scale": INTEGERS.astype(np.float32),
    "tiny": VOICE * 1e-25,
    "huge": VOICE * 1e25,
    "int16": INTEGERS,
    "big-endian": INTEGERS.astype(">i2"),
    "int32": INTEGERS.astype(np.int32) << 16,
    "uint16": (INTEGERS.astype(np.int32) + 32768).astype(np.uint16),
    "list of floats": VOICE.tolist(),
    "list of integers": INTEGERS.tolist(),
    "channels first": np.stack([VOICE, VOICE]),
    "channels last": np.stack([VOICE, VOICE], axis=1),
    "batch of one": VOICE[None, None],
    "read-only": np.frombuffer(VOICE.tobytes(), np.float32),
}


@pytest.mark.parametrize("kind", ARRAYS)
def test_arrays_of_any_type_and_layout_agree_and_stay_unchanged(kind):
    before = np.array(ARRAYS[kind])
    samples = load_speech((ARRAYS[kind], RATE), RATE).samples
    assert samples.dtype == np.float32
    np.testing.assert_allclose(samples, CLEAN.samples, atol=1e-6)
    np.testing.assert_array_equal(ARRAYS[kind], before)


def test_unsigned_bytes_are_centred():
    steps = np.round(VOICE * 128)
    unsigned, signed = (steps + 128).astype(np.uint8), steps.astype(np.int8)
    assert load_speech((unsigned, RATE), RATE).digest == load_speech((signed, RATE), RATE).digest


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_tensors(device, dtype):
    tensor = torch.tensor(VOICE[None], dtype=dtype, device=device, requires_grad=True)
    np.testing.assert_allclose(load_speech((tensor, RATE), RATE).samples, CLEAN.samples, atol=5e-3)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (VOICE, "no sample rate"),
        ((RATE, VOICE), "sample rate"),
        ((VOICE, 0), "sample rate"),
        ((VOICE, 44.1), "sample rate"),
        ((VOICE, None), "sample rate"),
        (([], RATE), "no samples"),
        (([[0.1, 0.2], [0.3]], RATE), "not one array"),
        ((VOICE.astype(complex), RATE), "complex"),
        ((np.ones((2, 2, 8000)), RATE), "shape"),
        ((np.append(VOICE, np.nan), RATE), "NaN"),
        ((np.append(VOICE, np.inf), 48000), "NaN"),
        ((VOICE, 1_000_000), "limit"),
        ((np.ones((8000, 65)), RATE), "limit"),
        ((np.broadcast_to(np.float32(1), 7 * 3600 * RATE), RATE), "limit of 6 hours"),
    ],
)
def test_unusable_waveforms(source, cause):
    assert cause in refusal(source)


def test_length_is_refused_from_the_header_but_a_segment_is_read(tmp_path):
    flac_stating(7 * 3600 * RATE)(tmp_path / "a.flac", VOICE)
    assert "limit of 6 hours" in refusal(tmp_path / "a.flac")
    assert len(load_speech(Clip(tmp_path / "a.flac", end=1), RATE).blocks) == 100


def test_length_is_limited_where_no_header_states_it(tmp_path, monkeypatch):
    monkeypatch.setattr(audio, "MAX_HOURS", 1 / 3600)
    assert "limit" in refusal(written(tmp_path, "webm-length-0"))


def test_a_long_recording_is_never_held_at_its_own_rate(tmp_path):
    stereo = np.stack([soxr.resample(INTEGERS, RATE, 48000)] * 2, axis=1)
    soundfile.write(tmp_path / "a.wav", np.tile(stereo, (90, 1)), 48000)
    tracemalloc.start()
    samples = load_speech(tmp_path / "a.wav", RATE).samples
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2.5 * samples.nbytes
    periods = samples.reshape(90, -1)[1:-1]  # The joins between chunks leave no mark.
    assert np.abs(periods - periods[0]).max() < 1e-4


def test_a_common_file_imports_nothing_slow(tmp_path):
    script = (
        "import sys; from spkid_torch.audio.speech import load_speech; "
        "load_speech(sys.argv[1], 16000); print({'av', 'soxr', 'scipy'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, written(tmp_path, "flac")]
    assert subprocess.check_output(command, text=True).strip() == "set()"


def test_a_tag_in_latin_1_is_passed_over(tmp_path):
    ffmpeg("mp3", "libmp3lame", id3v2_version="0")(path := tmp_path / "a.mp3", VOICE)
    path.write_bytes(path.read_bytes() + "TAGCafé".encode("latin-1").ljust(128, b"\0"))
    assert likeness(load_speech(path, RATE).samples, CLEAN.samples) > 0.95
