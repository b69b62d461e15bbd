"""Gaps, tracks and truncation, in videos and behind tags."""

import os
import tracemalloc

import numpy as np
import pytest
import soundfile
from recordings import RATE, ffmpeg, likeness, sndfile, voice, write_tracks

from spkid_torch import Identifier
from spkid_torch.audio.clips import Clip
from spkid_torch.audio.decoding import read_audio
from spkid_torch.audio.speech import load_speech
from spkid_torch.corpora import folder, synthetic
from spkid_torch.errors import AudioError

VOICE, OTHER = voice(), synthetic.waveform(1, 0, 2)
VIDEOS = {
    "webm": ("webm", "libopus", "libvpx", {}),
    "mkv": ("matroska", "aac", "mpeg4", {}),
    "mp4": ("mp4", "aac", "mpeg4", {}),
    "mp4-faststart": ("mp4", "aac", "mpeg4", {"movflags": "faststart"}),
    "mov": ("mov", "pcm_s16le", "mpeg4", {"movflags": "faststart"}),
    "ts": ("mpegts", "aac", "mpeg2video", {}),
    "mts": ("mpegts", "ac3", "mpeg2video", {"mpegts_m2ts_mode": "1"}),
    "wmv": ("asf", "wmav2", "wmv2", {}),
    "avi": ("avi", "pcm_s16le", "mpeg4", {}),
    "ogv": ("ogg", "libopus", "libvpx", {}),
}
TIMED = ["webm", "mkv", "mp4", "ts", "mts", "wmv"]


def video(path, kind, *tracks, default=None):
    container, codec, pictures, options = VIDEOS[kind]
    return write_tracks(path, container, codec, tracks, pictures, default, **options)


def stretches(source):
    """The start and the end of each stretch of sound, in seconds."""
    blocks = load_speech(source, RATE).blocks
    runs = np.split(blocks, np.flatnonzero(np.diff(blocks) > 25) + 1)
    return [edge / 100 for run in runs for edge in (run[0], run[-1] + 1)]


def cut_in_half(path):
    os.truncate(path, path.stat().st_size // 2 | 1)
    return path


@pytest.mark.parametrize("kind", TIMED)
def test_a_late_start_and_a_gap_keep_their_times(tmp_path, kind):
    path = video(tmp_path / "a", kind, {3: VOICE, 8: OTHER})
    assert stretches(path) == pytest.approx([3, 5, 8, 10], abs=0.1)
    assert stretches(Clip(path, start=4, end=9)) == pytest.approx([0, 1, 4, 5], abs=0.1)
    assert stretches(Clip(path, start=4, end=7)) == pytest.approx([0, 1], abs=0.1)
    part = read_audio(Clip(path, start=8.5, end=9.5), RATE).samples
    assert likeness(part, OTHER[8000:24000]) > 0.85
    with pytest.raises(AudioError, match="no samples"):
        load_speech(Clip(path, start=6, end=7), RATE)


@pytest.mark.parametrize(("container", "codec"), [("webm", "libopus"), ("mp4", "aac")])
def test_a_gap_of_many_hours_takes_no_memory_and_changes_no_sample(tmp_path, container, codec):
    whole = write_tracks(tmp_path / "a", container, codec, [{0: VOICE, 2: OTHER}])
    parted = write_tracks(tmp_path / "b", container, codec, [{0: VOICE, 36_000: OTHER}])
    tracemalloc.start()
    samples = load_speech(parted, RATE).samples
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 5e6
    assert likeness(samples, load_speech(whole, RATE).samples) > 0.999
    assert stretches(parted) == pytest.approx([0, 2, 36_000, 36_002], abs=0.1)


def test_in_ogg_a_gap_is_lost_pages(tmp_path):
    path = write_tracks(tmp_path / "a", "ogg", "libopus", [{0: VOICE, 9: OTHER}], page_duration="1")
    with pytest.raises(AudioError, match="damaged"):
        load_speech(path, RATE)


def test_turns_are_on_the_clock_of_a_player(tmp_path):
    ann, bob = (synthetic.waveform(speaker, 5, 4) for speaker in (0, 1))
    identifier = Identifier.create(device="cpu")
    identifier.enroll({"Ann": (ann, RATE), "Bob": (bob, RATE)})
    turns = identifier.timeline(video(tmp_path / "a", "webm", {10: ann, 44: bob}), speakers=2)
    assert [turn.speaker for turn in turns] == ["Ann", "Bob"]
    times = [time for turn in turns for time in (turn.start, turn.end)]
    assert times == pytest.approx([10, 14, 44, 48], abs=0.6)  # A turn begins where VAD says.


@pytest.mark.parametrize("kind", ["mkv", "mp4"])
@pytest.mark.parametrize(("default", "heard"), [(None, VOICE), (0, VOICE), (1, OTHER)])
def test_the_default_track_is_heard(tmp_path, kind, default, heard):
    path = video(tmp_path / "a", kind, {0: VOICE}, {0: OTHER}, default=default)
    assert likeness(load_speech(path, RATE).samples, heard) > 0.9


@pytest.mark.parametrize("kind", VIDEOS)
def test_a_video_is_read_whole_and_reported_when_cut_in_half(tmp_path, kind):
    path = video(tmp_path / "no suffix", kind, {0: np.tile(VOICE, 2)})
    assert stretches(path) == pytest.approx([0, 4], abs=0.15)
    assert folder.audio_files(tmp_path) == [path]
    with pytest.raises(AudioError, match="cut short"):
        load_speech(cut_in_half(path), RATE)
    assert folder.audio_files(tmp_path) == [path]


def test_a_file_named_as_a_recording_is_never_passed_over(tmp_path):
    names = ["a.3gp", "a.MOV", "a.MTS", "a.ds2", "a.flv", "a.mkv", "a.mp4"]
    for name in [*names, "a.ts", "a.docx"]:
        (tmp_path / name).write_text("Lost" * 500)
    assert [file.name for file in folder.audio_files(tmp_path)] == names


def test_mp3_inside_a_wav(tmp_path, capfd):
    ffmpeg("wav", "libmp3lame")(path := tmp_path / "a.wav", VOICE)
    assert likeness(load_speech(path, RATE).samples, VOICE) > 0.9
    assert stretches(Clip(path, start=1, end=1.5)) == pytest.approx([0, 0.5], abs=0.02)
    with pytest.raises(AudioError, match="cut short"):
        load_speech(cut_in_half(path), RATE)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("kind", ["WAV", "RF64", "AIFF", "CAF", "OGG"])
def test_long_tags_hide_no_truncation(tmp_path, kind):
    with soundfile.SoundFile(path := tmp_path / "a", "w", RATE, 1, format=kind) as file:
        file.title = file.artist = file.comment = file.copyright = "la " * 300
        file.write(np.tile(VOICE, 4))
    assert stretches(path) == pytest.approx([0, 8], abs=0.02)
    with pytest.raises(AudioError, match="cut short"):
        load_speech(cut_in_half(path), RATE)


@pytest.mark.parametrize("kind", ["WAV", "FLAC"])
def test_a_leading_tag_hides_no_truncation(tmp_path, kind):
    sndfile(kind)(path := tmp_path / "a", VOICE)
    path.write_bytes(b"ID3\3\0\0\0\0\x18\0" + bytes(3072) + path.read_bytes())
    assert load_speech(path, RATE).digest == load_speech((VOICE, RATE), RATE).digest
    with pytest.raises(AudioError, match="cut short"):
        load_speech(cut_in_half(path), RATE)


@pytest.mark.parametrize("writer", [sndfile("FLAC"), ffmpeg("ipod", "aac"), ffmpeg("adts", "aac")])
def test_a_name_in_latin_1_is_a_path_like_any_other(tmp_path, writer):
    writer(path := tmp_path / "a", VOICE)
    digest = load_speech(path, RATE).digest
    path = path.rename(tmp_path / os.fsdecode(b"caf\xe9"))
    assert folder.audio_files(tmp_path) == [path]
    assert load_speech(path, RATE).digest == digest
