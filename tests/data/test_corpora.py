import hashlib
import os
import shutil
import tarfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
import torch
from hydra.utils import instantiate
from omegaconf import OmegaConf
from recordings import RATE, ffmpeg, sndfile, voice
from timit_tree import WORDS, write_timit
from torchaudio.datasets import librispeech as torchaudio_librispeech

from spkid_torch.audio.clips import Clip
from spkid_torch.audio.speech import load_speech
from spkid_torch.corpora import folder, kaldi, librispeech, manifest, synthetic, timit
from spkid_torch.corpora.splits import split_clips
from spkid_torch.errors import CorpusError, SettingError


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("text")
    return root


def labels(clips):
    return [(clip.speaker, clip.session) for clip in clips]


@pytest.mark.parametrize("name", ["folder", "kaldi", "librispeech", "manifest", "timit"])
def test_each_config_calls_its_reader(tmp_path, name):
    config = OmegaConf.create((files("spkid_torch.conf") / f"data/{name}.yaml").read_text())
    with pytest.raises(CorpusError, match="nowhere"):
        instantiate(config, path=str(tmp_path / "nowhere"), _convert_="all", _partial_=True)()


class TestFolder:
    def test_clutter_is_passed_over_and_names_are_kept(self, tmp_path):
        touch(tmp_path, "Zoe\u0301 B/a b.WAV", "Zo\xe9 B/day 2/x/c.mp3", "007/a.flac", "README")
        touch(tmp_path, ".DS_Store", "007/._a.flac", "007/a.txt", "007/Thumbs.db", "__MACOSX/a.wav")
        expected = {("007", None), ("Zoé B", None), ("Zoé B", "day 2")}
        assert Counter(labels(folder.read(tmp_path))) == Counter(expected)

    def test_audio_is_found_under_odd_names(self, tmp_path):
        sndfile("NIST")(tmp_path / "a.wv1", voice(0.3))
        sndfile("WAV")(tmp_path / "b", voice(0.3))
        ffmpeg("adts", "aac")(tmp_path / "c.2024.01", voice(0.3))
        (tmp_path / "d").write_bytes((tmp_path / "b").read_bytes()[:3000])
        names = [file.name for file in folder.audio_files(tmp_path)]
        assert names == ["a.wv1", "b", "c.2024.01", "d"]

    def test_voxceleb(self, tmp_path):
        touch(tmp_path, "dev/aac/id01/v1/1.m4a", "dev/aac/id01/v2/1.m4a", "dev/aac/id02/v3/1.m4a")
        expected = [("id01", "v1"), ("id01", "v2"), ("id02", "v3")]
        assert (
            labels(folder.read(tmp_path)) == labels(folder.read(tmp_path / "dev/aac")) == expected
        )

    @pytest.mark.parametrize(
        ("first", "second", "splits"),
        [
            ("test/aac", "test/aac", [None, None]),
            ("dev/aac", "test/aac", [None, None]),
            ("vox1_dev_wav", "vox1_test_wav", [None, None]),
            ("vox1_dev_wav/wav", "vox1_test_wav/wav", [None, None]),
            ("VoxCeleb1/dev/wav", "VoxCeleb2/dev/aac", [None, None]),
            ("part one", "part two/unpacked", [None, None]),
            ("test/wav", "train/wav", ["test", "train"]),
            ("vox/test/wav", "vox/train", ["test", "train"]),
        ],
    )
    def test_voxceleb_as_people_unpack_it(self, tmp_path, first, second, splits):
        clips = folder.read(
            touch(tmp_path, f"{first}/id10001/v/1.wav", f"{second}/id10002/w/1.wav")
        )
        assert labels(clips) == [("id10001", "v"), ("id10002", "w")]
        assert [clip.split for clip in clips] == splits

    def test_a_folder_of_speakers_is_never_taken_for_one(self, tmp_path):
        touch(tmp_path, "train/wav/ann/a.wav", "test/flac/ann/b.flac")
        assert labels(folder.read(tmp_path)) == [("ann", None)] * 2
        with pytest.raises(CorpusError, match="train: holds noise, wav in place of speakers"):
            folder.read(touch(tmp_path, "train/noise/a.wav"))

    def test_people_may_be_named_like_folders(self, tmp_path):
        touch(tmp_path, "Data/monday/a.wav", "Dev/monday/a.wav")
        assert labels(folder.read(tmp_path)) == [("Data", "monday"), ("Dev", "monday")]

    def test_vctk_keeps_the_microphones_of_a_sentence_together(self, tmp_path):
        names = [f"wav48_silence_trimmed/p225/p225_001_mic{number}.flac" for number in (1, 2)]
        touch(tmp_path, *names, "txt/p225/p225_001.txt", "speaker-info.txt")
        assert labels(folder.read(tmp_path)) == [("p225", "p225_001")] * 2

    def test_one_speaker_with_sessions_is_not_many_speakers(self, tmp_path):
        touch(tmp_path, "ann/monday/a.wav", "ann/sunday/a.wav")
        assert labels(folder.read(tmp_path)) == [("ann", "monday"), ("ann", "sunday")]

    def test_train_and_test_folders_are_the_split(self, tmp_path):
        clips = folder.read(touch(tmp_path, "Train/ann/a.wav", "Test/ann/b.wav"))
        assert [(clip.speaker, clip.split) for clip in clips] == [("ann", "test"), ("ann", "train")]
        with pytest.raises(CorpusError, match="in place of speakers"):
            folder.read(touch(tmp_path, "val/ann/c.wav"))

    def test_links_are_followed_but_not_in_circles(self, tmp_path):
        touch(tmp_path, "corpus/ann/a.wav", "elsewhere/b.wav")
        (tmp_path / "corpus/bob").symlink_to(tmp_path / "elsewhere")
        (tmp_path / "corpus/ann/up").symlink_to(tmp_path / "corpus")
        assert labels(folder.read(tmp_path / "corpus")) == [("ann", None), ("bob", None)]

    def test_mistakes(self, tmp_path):
        with pytest.raises(CorpusError, match="no audio files"):
            folder.read(tmp_path)
        with pytest.raises(CorpusError, match=r"stray\.wav: is in no speaker's folder"):
            folder.read(touch(tmp_path, "ann/a.wav", "stray.wav"))


class TestKaldi:
    @pytest.fixture
    def data(self, tmp_path):
        data = touch(tmp_path, "data/train/text", "audio/a b.wav") / "data/train"
        (data / "wav.scp").write_bytes(b"r2\t/r2.sph \r\n\r\nr1 audio/a b.wav\r\n")
        (data / "utt2spk").write_text("r1 007\nr2 7\n")
        return data

    def test_recordings_are_found_from_the_recipe(self, tmp_path, data):
        expected = [Clip(tmp_path / "audio/a b.wav", "007"), Clip(Path("/r2.sph"), "7")]
        assert kaldi.read(data) == expected

    @pytest.mark.parametrize("base", ["data/train", "data", "."])
    def test_paths_may_start_in_or_above_the_folder(self, tmp_path, data, monkeypatch, base):
        touch(tmp_path / base, "WAVE/2.wav")
        (data / "wav.scp").write_text("r1 WAVE/missing.wav\nr2 WAVE/2.wav\n")
        assert kaldi.read(data)[1].path == tmp_path / base / "WAVE/2.wav"
        monkeypatch.chdir(data)
        assert kaldi.read(".")[1].path.exists()

    def test_segments(self, data):
        (data / "segments").write_text("u1 r2 0 1.5\nu2 r2 1.5 -1\n")
        (data / "utt2spk").write_text("u2 bob\nu1 ann\n")
        assert kaldi.read(data) == [
            Clip(Path("/r2.sph"), "ann", "r2", start=0, end=1.5),
            Clip(Path("/r2.sph"), "bob", "r2", start=1.5),
        ]

    def test_a_piped_command_is_never_run(self, tmp_path, data):
        (data / "wav.scp").write_text(f"r1 a.wav\nr2 touch {tmp_path}/ran | \n")
        with pytest.raises(CorpusError, match="line 2: is a piped command"):
            kaldi.read(data)
        assert not (tmp_path / "ran").exists()

    @pytest.mark.parametrize(
        ("name", "text", "message"),
        [
            ("wav.scp", "", "is empty"),
            ("wav.scp", "r1 a.wav\nr1 b.wav", "line 2: r1 is listed twice"),
            ("wav.scp", "r1 wav.ark:12\nr2 b.wav", "archive"),
            ("wav.scp", "r1 a.wav\nr2 b.wav", "such as a.wav, start neither"),
            ("utt2spk", "r1 ann", "r2 is in only one"),
            ("utt2spk", "r1 ann\nr2", "line 2: has nothing after"),
            ("utt2spk", "r1 ann\nr2 bob b", "line 2: has 3 fields"),
            ("segments", "r1 r9 0 1\nr2 r1 0 1", "r9 is not in wav.scp"),
            ("segments", "r1 r1 2 1\nr2 r1 0 1", "not after the start"),
        ],
    )
    def test_mistakes(self, data, name, text, message):
        (data / name).write_text(text)
        with pytest.raises(CorpusError, match=message):
            kaldi.read(data)


def test_latin_1_is_fine_in_paths_but_not_in_the_name_of_a_speaker(tmp_path):
    cafe = os.fsdecode(b"caf\xe9")
    root = touch(tmp_path / cafe, f"ann/{cafe}/{cafe}.wav", "ann/b.wav")
    readers = [folder.read, kaldi.read, lambda root: manifest.read(root / "list.csv")]

    def write_lists(speaker):
        (root / "wav.scp").write_bytes(b"caf\xe9 ann/caf\xe9/caf\xe9.wav\nb ann/b.wav")
        (root / "utt2spk").write_bytes(b"caf\xe9 ann\nb " + speaker)
        rows = b"path,speaker\nann/caf\xe9/caf\xe9.wav,ann\nann/b.wav,"
        (root / "list.csv").write_bytes(rows + speaker)

    write_lists(b"ann")
    for read in readers:
        training, testing = split_clips(read(root), train=1, test=None, seed=0)
        assert {clip.path for clip in training + testing} == set(root.rglob("*.wav"))
    write_lists(b"caf\xe9")
    touch(root, f"{cafe}/a.wav")
    for read in readers:
        with pytest.raises(CorpusError, match=r"the speaker's name, caf\?, is not UTF-8"):
            read(root)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_timit(tmp_path_factory.mktemp("timit"))


class TestTimit:
    @pytest.mark.parametrize(
        ("selection", "speakers", "clips"),
        [
            ({}, 8, 10),
            ({"sections": "test"}, 4, 10),
            ({"sections": ["TRAIN"], "dialects": [1]}, 2, 10),
            ({"dialects": ["dr2"], "sentences": ["SX", "si"]}, 4, 8),
            ({"speakers": 3}, 3, 10),
        ],
    )
    def test_selection(self, corpus, selection, speakers, clips):
        counts = Counter(clip.speaker for clip in timit.read(corpus.parent, **selection))
        assert list(counts.values()) == [clips] * speakers

    def test_the_path_may_be_a_section(self, corpus):
        assert timit.read(corpus / "TEST") == timit.read(corpus, sections="TEST")

    def test_the_draw_of_speakers_is_seeded(self, corpus):
        three = timit.read(corpus, speakers=3)
        assert set(three) < set(timit.read(corpus, speakers=5))
        assert three != timit.read(corpus, speakers=3, seed=1)

    def test_lower_case_and_converted_copies(self, tmp_path):
        corpus = write_timit(tmp_path, 1, ["DR1"], 0.3, str.lower)
        clips = timit.read(corpus)
        for clip in clips:
            shutil.copy(clip.path, f"{clip.path}.wav")
        assert len(clips) == 20
        assert timit.read(corpus) == clips
        clips[0].path.unlink()
        assert timit.read(corpus)[0].path.name == "sa1.wav.wav"

    def test_the_split_of_fan_and_rosca(self, corpus):
        clips = timit.read(corpus, test_sentences=["SA"])
        training, testing = split_clips(clips, train=None, test=None, seed=0)
        assert len(training) == 64
        assert Counter(clip.path.stem for clip in testing) == {"SA1": 8, "SA2": 8}

    def test_the_words_of_hong_and_kwong(self, corpus):
        clips = timit.read(corpus, words=WORDS)
        training, testing = split_clips(clips, train=None, test=None, seed=0)
        assert (len(training), len(testing)) == (8 * 20, 8 * 8)
        start, end, word = training[0].path.with_suffix(".WRD").read_text().split()[:3]
        assert word == "she"
        samples = load_speech(training[0], RATE, shortest=0.03).samples
        spoken = synthetic.waveform(0, 0, 2)[int(start) : int(end)]
        assert len(spoken) - len(samples) < 160
        assert np.corrcoef(samples, spoken[: len(samples)])[0, 1] > 0.999

    @pytest.mark.parametrize(
        "selection",
        [
            {"dialects": ["DR9"]},
            {"speakers": 9},
            {"words": ["she", "zebra"]},
            {"words": ["she"], "sentences": ["SX"]},
            {"test_sentences": ["SA"], "sentences": ["SA"]},
        ],
    )
    def test_impossible_selections(self, corpus, selection):
        with pytest.raises(SettingError, match=f"data.{next(iter(selection))}"):
            timit.read(corpus, **selection)


class TestLibriSpeech:
    @pytest.fixture
    def mirror(self, tmp_path, monkeypatch):
        """Serve torchaudio a local archive in place of the real one, and list its requests."""
        touch(tmp_path / "served", "LibriSpeech/dev-clean/84/12/84-12-0000.flac")
        archive = tmp_path / "dev-clean.tar.gz"
        with tarfile.open(archive, "w:gz") as tar:
            tar.add(tmp_path / "served/LibriSpeech", "LibriSpeech")
        requests = []

        def download(url, target, hash_prefix):
            requests.append(url)
            torch.hub.download_url_to_file(archive.as_uri(), target, hash_prefix, progress=False)

        monkeypatch.setattr(torchaudio_librispeech, "download_url_to_file", download)
        monkeypatch.setenv("SPKID_OFFLINE", "0")
        return archive, requests

    def test_subsets(self, tmp_path):
        names = ["19-198-0001.flac", "19-198-0001.wav", "19-198.trans.txt", "._19-198-0002.flac"]
        touch(tmp_path / "LibriSpeech/dev-other/19/198", *names)
        touch(tmp_path, "LibriSpeech/test-clean/61/7/61-7-0000.flac")
        assert labels(librispeech.read(tmp_path)) == [("19", "198"), ("61", "7")]
        for root in "", "LibriSpeech", "LibriSpeech/test-clean":
            assert labels(librispeech.read(tmp_path / root, "test-clean")) == [("61", "7")]
        with pytest.raises(CorpusError, match=r"no subset dev-clean.*data\.download=true"):
            librispeech.read(tmp_path, ["dev-clean"])

    @pytest.mark.filterwarnings("ignore::DeprecationWarning")
    def test_parallel_jobs_download_once(self, tmp_path, mirror, monkeypatch):
        archive, requests = mirror
        checksum = hashlib.sha256(archive.read_bytes()).hexdigest()
        checksums = dict.fromkeys(torchaudio_librispeech._CHECKSUMS, checksum)
        monkeypatch.setattr(torchaudio_librispeech, "_CHECKSUMS", checksums)
        with ThreadPoolExecutor(3) as pool:
            jobs = [pool.submit(librispeech.read, tmp_path / "new", download=True) for _ in "abc"]
        assert [labels(job.result()) for job in jobs] == [[("84", "12")]] * 3
        assert len(requests) == 1

    @pytest.mark.usefixtures("mirror")
    def test_a_wrong_checksum_leaves_nothing(self, tmp_path):
        with pytest.raises(CorpusError, match="could not be downloaded: invalid hash"):
            librispeech.read(tmp_path / "new", download=True)
        assert not [*(tmp_path / "new").rglob("*.flac"), *(tmp_path / "new").rglob("*.gz*")]


class TestSynthetic:
    def test_files_are_written_once_even_by_parallel_jobs(self, tmp_path):
        with ThreadPoolExecutor(3) as pool:
            first, *others = pool.map(lambda _: synthetic.read(tmp_path, 3, 2, 1), range(3))
        assert others == [first, first]
        written = [clip.path.stat().st_mtime_ns for clip in first]
        larger = synthetic.read(tmp_path, 8, 2, 1)
        assert [clip.path.stat().st_mtime_ns for clip in larger[:6]] == written
        assert larger[-1].speaker == "synthetic-007"

    def test_clips_are_distinct_wide_band_sound(self, tmp_path):
        clips = [clip for seed in (0, 1) for clip in synthetic.read(tmp_path, 4, 2, 2, seed)]
        speech = [load_speech(clip, RATE) for clip in clips]
        assert len({one.digest for one in speech}) == 16
        assert all(len(one.blocks) == 200 and not one.narrowband for one in speech)

    @pytest.mark.parametrize("seconds", [0.25, 1.024, 3.3])
    def test_a_waveform_is_reproducible(self, seconds):
        samples = synthetic.waveform(5000, 1, seconds)
        assert (samples.dtype, len(samples)) == (np.float32, round(seconds * RATE))
        np.testing.assert_array_equal(samples, synthetic.waveform(5000, 1, seconds))

    @pytest.mark.parametrize("setting", [{"speakers": 0}, {"clips": 1.5}, {"seconds": 0}])
    def test_impossible_settings(self, tmp_path, setting):
        with pytest.raises(SettingError, match=f"data.{next(iter(setting))}"):
            synthetic.read(tmp_path, **setting)
