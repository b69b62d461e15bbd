"""MFCCs for a batch of clips of unequal length, as HTK computes them."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import chain, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchaudio.compliance.kaldi import get_mel_banks
from torchaudio.functional import create_dct, linear_fbanks

from spkid_torch.devices import no_autocast
from spkid_torch.errors import AudioError, require
from spkid_torch.features.base import FrontEnd
from spkid_torch.features.settings import FeatureSettings
from spkid_torch.frames import Frames, offsets_of, ranges, sent
from spkid_torch.settings import build, named_parameters

_FULL_SCALE = 32768  # HTK floors a filter's output at 1, for samples at 16-bit scale.
_KALDI_FLOOR = 2.0**-23 * _FULL_SCALE**2
_TILE_SAMPLES = {"cpu": 1 << 19, "cuda": 1 << 26}  # A CPU's spectra stay in its cache.
_TILES_A_GROUP = 5
_FILTERS_A_BAND = 8
_REACH = 2  # The frames on each side that a derivative is taken over.


class MFCC(FrontEnd, name="mfcc"):
    """Takes a `FeatureSettings`, or its fields by name."""

    window: Tensor
    filters: Tensor
    cosines: Tensor

    def __init__(self, settings: FeatureSettings | None = None, **fields: Any) -> None:
        given = asdict(settings) if settings else {}
        self.settings = settings = build(FeatureSettings, given | fields, "features")
        super().__init__(**{name: getattr(settings, name) for name in named_parameters(FrontEnd)})
        window = torch.hamming_window(settings.frame_samples, periodic=False) * _FULL_SCALE
        if settings.kaldi:
            window = torch.hann_window(settings.frame_samples, periodic=False) ** 0.85 * _FULL_SCALE
        self.register_buffer("window", window.float(), persistent=False)
        self.register_buffer("filters", mel_filters(settings).float(), persistent=False)
        self.register_buffer("cosines", liftered_dct(settings).float(), persistent=False)
        self._bands = bands_of(self.filters)

    def arguments(self) -> dict[str, Any]:
        return asdict(self.settings)

    @no_autocast()
    def forward(self, waveforms: Sequence[Tensor] | Tensor) -> Frames:
        """Each waveform is `(samples,)`: floats at full scale 1, at the settings' sample rate."""
        length, hop = self.settings.frame_samples, self.settings.hop_samples
        waveforms = list(map(torch.as_tensor, waveforms))
        shapes = [each.shape for each in waveforms]
        for number, shape in enumerate(shapes):
            if len(shape) != 1 or shape[0] < length:
                raise AudioError(
                    f"waveform {number}: has shape {tuple(shape)}; give a list of mono"
                    f" waveforms of {length} samples or more"
                )
        samples = torch.tensor([shape[0] for shape in shapes], dtype=torch.long)
        offsets = offsets_of((samples - length) // hop + 1)
        values = self.window.new_empty(int(offsets[-1]), self.settings.dim)
        # A group of clips at a time, whose working memory is used again rather than mapped anew.
        groups = samples.cumsum(0) // (_TILES_A_GROUP * _TILE_SAMPLES[values.device.type])
        for first, last in pairwise(offsets_of(groups.unique(return_counts=True)[1]).tolist()):
            out = values[offsets[first] : offsets[last]]
            self._features(waveforms[first:last], samples[first:last], out)
        return Frames.between(values, offsets.numpy())

    def exportable(self, waveform: Tensor) -> Tensor:
        """All that precedes the spectrum's square is linear, and so one convolution."""
        settings, x = self.settings, torch.eye(self.settings.frame_samples)
        x = x - x.mean(1, keepdim=True) * settings.kaldi
        x = (x - settings.preemphasis * torch.cat([x[:, :1], x[:, :-1]], 1)) * self.window
        basis = np.fft.rfft(x.numpy(), settings.fft_samples).astype("complex64").view("float32")
        kernels = torch.from_numpy(basis.T.copy()).unsqueeze(1)
        squares = torch.conv1d(waveform[None, None], kernels, None, settings.hop_samples)[0] ** 2
        bins = squares if settings.power else (squares[::2] + squares[1::2]).sqrt()
        parts = [self._logs(self.filters @ bins)]
        for _ in range(settings.derivatives):
            t = torch.cat([parts[-1][:1]] * _REACH + [parts[-1]] + [parts[-1][-1:]] * _REACH)
            parts.append((t[3:-1] - t[1:-3] + 2 * (t[4:] - t[:-4])) / 10)
        shares = [settings.mean_removal] * settings.cepstra
        shares[0] = 1.0 if settings.energy else shares[0]
        return torch.cat([parts[0] - torch.tensor(shares) * parts[0].mean(0), *parts[1:]], 1)

    def _features(self, waveforms: Sequence[Tensor], samples: Tensor, out: Tensor) -> None:
        settings, device = self.settings, out.device
        length, hop = settings.frame_samples, settings.hop_samples
        counts, firsts = (samples - length) // hop + 1, offsets_of((samples + hop - 1) // hop)
        rows = len(out) + 2 * _REACH * len(counts)
        counts, firsts = sent(counts, device), sent(firsts, device)

        # With every clip starting on a hop, all frames are one strided view of one signal.
        # The few frames that straddle two clips are computed and dropped.
        zeros, gaps = waveforms[0].new_zeros(hop), (-samples % hop).tolist()
        fillers = {gap: zeros[:gap] for gap in set(gaps)}
        signal = torch.cat([*chain(*zip(waveforms, map(fillers.__getitem__, gaps), strict=True))])
        cepstra = self._cepstra(signal.detach().to(device, torch.float32))

        # Each clip's first and last frame are repeated, so derivatives need not mind its ends.
        clip, place = ranges(counts + 2 * _REACH, rows)
        inside = (place - _REACH).clamp_min(0).minimum(counts[clip] - 1)
        beyond = inside + _REACH - place
        parts = [cepstra.index_select(0, firsts[clip] + inside)]
        nearest = torch.arange(len(clip), device=device) + beyond
        for order in range(settings.derivatives):
            parts.append(slopes(parts[-1].index_select(0, nearest) if order else parts[-1]))
        real = torch.repeat_interleave(counts, output_size=len(out)) * (2 * _REACH) + _REACH
        real += torch.arange(len(out), device=device)
        if settings.mean_removal or settings.energy:
            running = parts[0].index_select(0, real).T.cumsum(1, dtype=torch.float64)
            sums = running[:, counts.cumsum(0) - 1].T
            means = sums.diff(dim=0, prepend=0 * sums[:1]) / counts.unsqueeze(1)
            means[:, int(settings.energy) :] *= settings.mean_removal
            parts[0] -= means.float().index_select(0, clip)
        torch.index_select(torch.cat(parts, 1), 0, real, out=out)

    def _cepstra(self, signal: Tensor) -> Tensor:
        """`(samples,)` to `(frames, cepstra)`."""
        settings = self.settings
        length, hop = settings.frame_samples, settings.hop_samples
        count = (len(signal) - length) // hop + 1
        tiles = -(-count * settings.fft_samples // _TILE_SAMPLES[signal.device.type])
        tile = -(-count // tiles)
        padded = signal.new_zeros(tile, settings.fft_samples)
        energies = signal.new_empty(settings.filters, count)
        bands = [
            (self.filters[some, used], used, energies[some].split(tile, 1))
            for some, used in self._bands
        ]
        # Pre-emphasis stays inside the frame, so its first sample is set against itself.
        firsts = signal[: count * hop : hop] * (self.window[0] * (1 - settings.preemphasis))
        for number, first_samples in enumerate(firsts.split(tile)):
            frames = padded[: len(first_samples)]
            part = signal.narrow(0, number * tile * hop, (len(frames) - 1) * hop + length)
            emphasised = torch.sub(part[1:], part[:-1], alpha=settings.preemphasis)
            torch.mul(
                emphasised.unfold(0, length - 1, hop), self.window[1:], out=frames[:, 1:length]
            )
            frames[:, 0] = first_samples
            if settings.kaldi:
                offsets = part.unfold(0, length, hop).mean(1)
                frames[:, :length].addr_(offsets, self.window, alpha=settings.preemphasis - 1)
            squares = torch.view_as_real(torch.fft.rfft(frames)).square_()
            # This is several times as fast as `abs`, which guards against overflow.
            bins = squares.flatten(1) if settings.power else torch.add(*squares.unbind(2)).sqrt_()
            for filters, used, outs in bands:
                torch.mm(filters, bins.T[used], out=outs[number])
        return self._logs(energies)

    def _logs(self, energies: Tensor) -> Tensor:
        logs = energies.clamp_min_(_KALDI_FLOOR if self.settings.kaldi else 1).log_().T
        return logs @ self.cosines if self.settings.dct else logs


def mel_filters(settings: FeatureSettings) -> Tensor:
    """Triangles on the mel scale, `(filters, bins)`.

    For power spectra each column stands twice, for a bin's squared real and imaginary parts.
    """
    size, rate = settings.fft_samples, settings.sample_rate
    banks, _ = get_mel_banks(
        settings.filters, size, rate, settings.low_hz, settings.top_hz, 100.0, -500.0, 1.0
    )
    banks = torch.nn.functional.pad(banks, (0, 1)).T.contiguous()
    if settings.linear:
        banks = linear_fbanks(
            size // 2 + 1, settings.low_hz, settings.top_hz, settings.filters, rate
        )
    if not settings.kaldi:  # HTK rounds the band's edges inward to whole bins.
        banks[: int(settings.low_hz * size / rate + 1.5)] = 0
        banks[int(settings.top_hz * size / rate + 0.5) :] = 0
    require(
        bool(banks.any(0).all()),
        f"features.dim={settings.dim}: its {settings.filters} filters are finer than the spectrum"
        " of a frame; lower it or raise features.frame_seconds",
    )
    return (banks.repeat_interleave(2, 0) if settings.power else banks).T.contiguous()


def liftered_dct(settings: FeatureSettings) -> Tensor:
    """`(filters, cepstra)`. It leaves out c0, which holds only the level, unless asked."""
    first = int(settings.dct and not settings.energy)
    cosines = create_dct(first + settings.cepstra, settings.filters, "ortho")[:, first:]
    if not settings.lifter:
        return cosines.contiguous()
    order = torch.arange(first, first + settings.cepstra)
    return cosines * (1 + settings.lifter / 2 * torch.sin(torch.pi * order / settings.lifter))


def bands_of(filters: Tensor) -> list[tuple[slice, slice]]:
    """Groups of filters, each with the bins that it hears. All the rest is zeros."""
    bands = []
    for group in torch.arange(len(filters)).split(_FILTERS_A_BAND):
        used = filters[group].any(0).nonzero()
        bands.append(
            (slice(int(group[0]), int(group[-1]) + 1), slice(int(used[0]), int(used[-1]) + 1))
        )
    return bands


def slopes(tracks: Tensor) -> Tensor:
    """Regressions over five frames, as `torchaudio.functional.compute_deltas` has them.

    That pads, and convolves each track by itself. Here the first and last two rows are left unset.
    """
    result = torch.empty_like(tracks)
    near = torch.sub(tracks[3:-1], tracks[1:-3], out=result[2:-2])
    near.add_(tracks[4:], alpha=2).sub_(tracks[:-4], alpha=2).div_(10)
    return result
