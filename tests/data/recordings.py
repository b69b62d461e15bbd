"""Test audio, and writers for the formats that soundfile does not write."""

import av
import numpy as np
import soundfile
import soxr

from spkid_torch.corpora import synthetic

RATE = 16000


def rounded(samples):
    """The samples as a 16-bit file holds them."""
    return (np.round(samples * 32768) / 32768).astype(np.float32)


def voice(seconds=2):
    """Synthetic speech, low-passed so that resampling leaves it as it is."""
    samples = synthetic.waveform(0, 0, seconds)
    return rounded(soxr.resample(soxr.resample(samples, RATE, 14000), 14000, RATE))


def dither(seconds):
    return np.random.default_rng(0).integers(-1, 2, round(seconds * RATE)).astype("f4") / 32768


def likeness(one, other):
    """The correlation at the best lag, since some codecs delay the sound."""
    size = len(one) + len(other)
    products = np.fft.irfft(np.fft.rfft(one, size) * np.fft.rfft(other, size).conj())
    return products.max() / np.linalg.norm(one) / np.linalg.norm(other)


def sndfile(container, subtype="PCM_16", endian="FILE"):
    return lambda path, samples: soundfile.write(path, samples, RATE, subtype, endian, container)


def ffmpeg(container, codec, **options):
    """A writer of 48 kHz stereo at 128 kbit/s."""

    def write(path, samples):
        planes = np.stack([soxr.resample(samples, RATE, 48000)] * 2)
        with av.open(str(path), "w", format=container, options=options) as output:
            track = output.add_stream(codec, rate=48000, layout="stereo")
            track.codec_context.bit_rate = 128_000
            frame = av.AudioFrame.from_ndarray(planes, "fltp", "stereo")
            frame.sample_rate, frame.pts = 48000, 0
            output.mux(track.encode(frame))
            output.mux(track.encode(None))

    return write


def streamed_wav(length):
    """A writer of WAV whose header was never completed."""

    def write(path, samples):
        sndfile("WAV")(path, samples)
        content = bytearray(path.read_bytes())
        content[4:8] = content[40:44] = length.to_bytes(4, "little")
        path.write_bytes(content)

    return write


def flac_stating(frames):
    """A writer of FLAC with a false length, where 0 stands for unknown."""

    def write(path, samples):
        sndfile("FLAC")(path, samples)
        content = bytearray(path.read_bytes())
        content[22:26] = frames.to_bytes(4, "big")
        path.write_bytes(content)

    return write


def shortened_sphere(path, samples):
    """Write whole blocks of 160 samples in shorten's plainest coding."""

    def rice(value, bits):
        return "0" * (value >> bits) + format(value & (1 << bits) - 1 | 1 << bits, "b")

    def long(value):
        return rice(value.bit_length(), 2) + rice(value, value.bit_length())

    # 16-bit little-endian, one channel, the block size, no predictor, no mean, no skipped bytes.
    bits = [long(value) for value in (5, 1, 160, 0, 0, 0)]
    for block in np.round(samples * 32768).astype(int).reshape(-1, 160).tolist():
        bits += [rice(0, 2), rice(11, 3)]
        bits += [rice(2 * value if value >= 0 else -2 * value - 1, 12) for value in block]
    stream = "".join(bits) + rice(4, 2)
    stream += "0" * (-len(stream) % 32)
    header = (
        f"NIST_1A\n   1024\nchannel_count -i 1\nsample_count -i {len(samples)}\n"
        f"sample_rate -i {RATE}\nsample_n_bytes -i 2\nsample_byte_format -s2 01\n"
        "sample_coding -s26 pcm,embedded-shorten-v2.00\nend_head\n"
    )
    body = int(stream, 2).to_bytes(len(stream) // 8, "big")
    path.write_bytes(header.encode().ljust(1024) + b"ajkg\x02" + body)


def write_tracks(path, container, codec, tracks, video=None, default=None, **options):
    """Write tracks of `{start in seconds: samples}`, beside any pictures from time 0."""
    with av.open(str(path), "w", format=container, options=options) as output:
        packets = []
        pictures = video and output.add_stream(video, rate=5, width=32, height=32)
        streams = [output.add_stream(codec, rate=48000, layout="mono") for _ in tracks]
        for number, stream in enumerate(streams):
            stream.codec_context.bit_rate = 96_000
            stream.disposition = av.stream.Disposition.default.value * (number == default)
        for stream, track in zip(streams, tracks, strict=True):
            plane = soxr.resample(np.concatenate([*track.values()]), RATE, 48000)
            frame = av.AudioFrame.from_ndarray(plane[None], "fltp", "mono")
            frame.sample_rate, frame.pts = 48000, 0
            joins = np.cumsum([0, *map(len, track.values())]) / RATE
            for packet in [*stream.encode(frame), *stream.encode(None)]:
                part = np.searchsorted(joins[1:-1], float(packet.pts * packet.time_base), "right")
                packet.pts += round(([*track][part] - joins[part]) / packet.time_base)
                packet.dts = packet.pts
                packets.append(packet)
        if pictures:
            for number in range(round(5 * float(packets[-1].pts * packets[-1].time_base))):
                picture = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), "u1"))
                picture.pts = number
                packets += pictures.encode(picture)
            packets += pictures.encode(None)
        output.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path
