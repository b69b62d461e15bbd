import io
import os
import sys
from array import array

import numpy as np
import pytest
import torch
from recordings import RATE, ffmpeg, shortened_sphere, sndfile, voice

from spkid_torch.audio.decoding import name_of
from spkid_torch.audio.speech import load_speech
from spkid_torch.corpora.sources import as_sources, named_sources
from spkid_torch.errors import AudioError, CorpusError

VOICE = voice()
INTEGERS = (VOICE * 32768).astype("<i2")
PCM = INTEGERS.tobytes()
DIGEST = load_speech((VOICE, RATE), RATE).digest


def digests(*given, **options):
    return [load_speech(source, RATE, **options).digest for source in as_sources(*given)]


SAMPLES = {
    "bytes": PCM,
    "bytearray": bytearray(PCM),
    "memoryview": memoryview(PCM),
    "memoryview of int16": memoryview(PCM).cast("h"),
    "memoryview of floats": memoryview(VOICE),
    "array": array("h", PCM),
    "BytesIO": io.BytesIO(PCM),
}


@pytest.mark.parametrize("kind", SAMPLES)
def test_bytes_with_a_rate_are_16_bit_samples_unless_they_have_a_type(kind):
    samples = SAMPLES[kind]
    assert digests(samples, RATE) == digests((samples, RATE)) == [DIGEST]
    assert digests([samples, (samples, RATE)], RATE) == [DIGEST] * 2


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ((PCM[:-1], RATE), "odd number of bytes"),
        ((bytearray(), RATE), "no samples"),
        (b"", "is empty"),
        (PCM, "sample rate"),
        (memoryview(VOICE), "no sample rate"),
        (io.StringIO("text"), "mode 'rb'"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_unusable_bytes(given, cause):
    with pytest.raises(AudioError, match=cause):
        digests(given)


@pytest.mark.parametrize(
    "writer", [sndfile("WAV"), sndfile("FLAC"), shortened_sphere, ffmpeg("ipod", "aac")]
)
def test_a_file_without_a_path(tmp_path, writer):
    writer(path := tmp_path / "a", VOICE)
    content, written = path.read_bytes(), io.BytesIO()
    written.write(content)
    with path.open("rb") as file:
        for given in content, bytearray(content), memoryview(content), written, file:
            assert digests(given) == digests([given], 8000) == digests(path)
        assert name_of(*as_sources(file)) == str(path)
    with pytest.raises(AudioError, match="closed file"):
        digests(file)
    with pytest.raises(AudioError, match=r"^bytes: is cut short"):
        digests(content[: len(content) // 2])


def test_a_header_that_points_outside_the_bytes(tmp_path, capfd):
    sndfile("W64")(path := tmp_path / "a", VOICE)
    content = bytearray(path.read_bytes())
    content[96:104] = (2**63 - 1).to_bytes(8, "little")  # The length that a streaming writer gives.
    assert digests(content) == [DIGEST]
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("given", ["-", ["-"]])
def test_standard_input_is_read_once_and_can_be_used_again(tmp_path, monkeypatch, given):
    sndfile("FLAC")(path := tmp_path / "a", VOICE[:8000])
    reading, writing = os.pipe()
    os.write(writing, path.read_bytes())
    os.close(writing)
    with os.fdopen(reading) as pipe:
        monkeypatch.setattr(sys, "stdin", pipe)
        sources = as_sources(given)
    assert [name_of(source) for source in sources] == ["-"]
    assert digests(sources) == digests(sources, 8000) == digests(path)


@pytest.mark.parametrize("shape", [(4, -1), (1, 4, -1), (2, 1, -1), (2, -1, 1)])
def test_a_batch_is_not_mixed_into_one_clip(shape):
    batch = torch.from_numpy(np.tile(VOICE, 4).reshape(shape))
    for given in [(batch, RATE)], [[batch], RATE]:
        with pytest.raises(AudioError, match=r"list\(batch\)"):
            digests(*given)


def test_channels_that_cannot_be_mistaken():
    four = np.stack([VOICE] * 4)
    assert digests((four[:2], RATE)) == digests((four.T, RATE)) == [DIGEST]
    assert digests((four, RATE), channel=3) == [DIGEST]
    assert digests(list(four), RATE) == [DIGEST] * 4


def test_a_name_that_is_not_utf_8_is_refused():
    with pytest.raises(CorpusError, match=r"Zo\?, is not UTF-8"):
        named_sources({os.fsdecode(b"Zo\xe9"): "a.wav"}, "train")
