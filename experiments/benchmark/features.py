"""MFCCs with their derivatives, from waveforms in memory."""

from collections.abc import Iterator

import kaldi_native_fbank as kaldi
import librosa
import numpy as np
import soundfile
import torch

from experiments.benchmark.race import Result, fastest
from experiments.benchmark.speech import Corpus, Shape, settings_for
from experiments.benchmark.torchaudio_mfcc import finished, torchaudio_mfcc
from experiments.timing import timed
from spkid_torch import MFCC, FeatureSettings


def by_librosa(waveform: np.ndarray, settings: FeatureSettings) -> torch.Tensor:
    cepstra = librosa.feature.mfcc(
        y=np.append(0, waveform[1:] - 0.97 * waveform[:-1]).astype("f4"),
        sr=settings.sample_rate,
        n_mfcc=settings.cepstra + 1,
        n_mels=settings.filters,
        n_fft=settings.fft_samples,
        win_length=settings.frame_samples,
        hop_length=settings.hop_samples,
        window="hamming",
        center=False,
        htk=True,
    )
    return finished(torch.from_numpy(cepstra), settings)


def by_kaldi(waveform: np.ndarray, settings: FeatureSettings) -> torch.Tensor:
    options = kaldi.MfccOptions()
    options.num_ceps, options.mel_opts.num_bins = settings.cepstra + 1, settings.filters
    options.frame_opts.dither, options.frame_opts.window_type = 0, "hamming"
    options.frame_opts.frame_length_ms = 1000 * settings.frame_seconds
    options.frame_opts.frame_shift_ms = 1000 * settings.hop_seconds
    online = kaldi.OnlineMfcc(options)
    online.accept_waveform(settings.sample_rate, 32768 * waveform)
    rows = np.stack([online.get_frame(i) for i in range(online.num_frames_ready)])
    return finished(torch.from_numpy(rows.T), settings)


def mfcc(corpus: Corpus, shapes: list[Shape]) -> Iterator[Result]:
    waveforms = [soundfile.read(clip.path, dtype="float32")[0] for clip in corpus.clips()[1]]
    for dim in sorted({shape.dim for shape in shapes}):
        yield _race(waveforms, settings_for(dim))


def _race(waveforms: list[np.ndarray], settings: FeatureSettings) -> Result:
    transform = torchaudio_mfcc(settings)

    def by_torchaudio(clips: list[np.ndarray], batch: int) -> list[torch.Tensor]:
        tensors, features = list(map(torch.from_numpy, clips)), []
        for at in range(0, len(clips), batch):
            padded = torch.nn.utils.rnn.pad_sequence(tensors[at : at + batch], batch_first=True)
            features += transform(padded)
        return features

    peers = {
        **{f"torchaudio by {n}": lambda clips, n=n: by_torchaudio(clips, n) for n in (1, 4, 16)},
        "librosa": lambda clips: [by_librosa(clip, settings) for clip in clips],
        "kaldi-native-fbank": lambda clips: [by_kaldi(clip, settings) for clip in clips],
    }
    module = MFCC(settings)
    ours, frames = timed(lambda: module(list(map(torch.from_numpy, waveforms))), least=2)
    peer, theirs, features = fastest(peers, waveforms, waveforms)
    # The libraries scale, pad and floor differently, so the tracks can only be alike.
    count = int(frames.lengths[0]) - 2
    pairs = zip(frames.values[:count].T, features[0][:count].T, strict=True)
    likeness = np.median([np.corrcoef(one, other)[0, 1] for one, other in pairs])
    if likeness < 0.9:
        raise SystemExit(f"MFCC: {peer}'s features correlate with ours by only {likeness:.2f}")
    return Result("MFCC", f"{len(waveforms)} clips, D={settings.dim}", ours, peer, theirs)
