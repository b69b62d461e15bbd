"""MFCCs for a batch of clips of unequal length, as HTK computes them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torchaudio.compliance.kaldi import get_mel_banks
from torchaudio.functional import create_dct

from spkid_torch.errors import AudioError, require
from spkid_torch.features.settings import FeatureSettings
from spkid_torch.frames import Frames, offsets_of, ranges

_FULL_SCALE = 32768  # HTK floors a filter's output at 1, for samples at 16-bit scale.
_TILE_SAMPLES = {"cpu": 1 << 18, "cuda": 1 << 26}  # A CPU's spectra stay in its cache.


class MFCC(nn.Module):
    """Turns waveforms into packed frames. A clip's features never depend on its batch."""

    window: Tensor
    filters: Tensor
    cosines: Tensor

    def __init__(self, settings: FeatureSettings | None = None) -> None:
        super().__init__()
        self.settings = settings = settings or FeatureSettings()
        window = torch.hamming_window(settings.frame_samples, periodic=False) * _FULL_SCALE
        self.register_buffer("window", window, persistent=False)
        self.register_buffer("filters", mel_filters(settings), persistent=False)
        self.register_buffer("cosines", liftered_dct(settings), persistent=False)

    def forward(self, waveforms: Sequence[Tensor] | Tensor) -> Frames:
        """Each waveform is `(samples,)`: floats at full scale 1, at the settings' sample rate."""
        settings, device = self.settings, self.window.device
        length, hop = settings.frame_samples, settings.hop_samples
        for index, waveform in enumerate(waveforms):
            if waveform.ndim != 1 or len(waveform) < length:
                shape = tuple(waveform.shape)
                raise AudioError(f"waveform {index}: is {shape}, not ({length} or more,)")

        # With every clip starting on a hop, all frames are one strided view of one signal.
        # The few frames that straddle two clips are computed and dropped.
        gap = waveforms[0].new_zeros(hop)
        signal = torch.cat([part for each in waveforms for part in (each, gap[: -len(each) % hop])])
        samples = torch.tensor([len(each) for each in waveforms], device=device)
        counts = (samples - length) // hop + 1
        clip, position = ranges(counts)
        kept = offsets_of((samples + hop - 1) // hop)[clip] + position
        cepstra = self._cepstra(signal.detach().to(device, torch.float32)).index_select(0, kept)

        if settings.mean_removal or settings.energy:
            means = torch.segment_reduce(cepstra.double(), "mean", lengths=counts, unsafe=True)
            means[:, int(settings.energy) :] *= settings.mean_removal
            cepstra -= means.float().index_select(0, clip)
        parts = append_derivatives(cepstra, position, counts[clip], settings.derivatives)
        return Frames(parts, offsets_of(counts))

    def _cepstra(self, signal: Tensor) -> Tensor:
        """`(samples,)` to `(frames, cepstra)`."""
        settings = self.settings
        length, hop = settings.frame_samples, settings.hop_samples
        count = (len(signal) - length) // hop + 1
        tile = min(count, _TILE_SAMPLES[signal.device.type] // settings.fft_samples)
        padded = signal.new_zeros(tile, settings.fft_samples)
        energies = signal.new_empty(count, settings.filters)
        for first in range(0, count, tile):
            frames = padded[: count - first]
            part = signal[first * hop : (first + len(frames) - 1) * hop + length]
            emphasised = torch.sub(part[1:], part[:-1], alpha=settings.preemphasis)
            torch.mul(
                emphasised.unfold(0, length - 1, hop), self.window[1:], out=frames[:, 1:length]
            )
            # Pre-emphasis stays inside the frame, so its first sample is set against itself.
            scale = self.window[0] * (1 - settings.preemphasis)
            frames[:, 0] = part[::hop][: len(frames)] * scale
            spectrum = torch.fft.rfft(frames)
            bins = torch.view_as_real(spectrum).flatten(1).square_() if settings.power else None
            out = energies[first : first + len(frames)]
            torch.mm(spectrum.abs() if bins is None else bins, self.filters, out=out)
        return energies.clamp_min_(1).log_() @ self.cosines


def mel_filters(settings: FeatureSettings) -> Tensor:
    """Triangles on the mel scale, `(bins, filters)`.

    For power spectra each row stands twice, for a bin's squared real and imaginary parts.
    """
    size, rate = settings.fft_samples, settings.sample_rate
    banks, _ = get_mel_banks(
        settings.filters, size, rate, settings.low_hz, settings.top_hz, 100.0, -500.0, 1.0
    )
    banks = nn.functional.pad(banks, (0, 1)).T.contiguous()
    # HTK rounds the band's edges inward to whole bins.
    banks[: int(settings.low_hz * size / rate + 1.5)] = 0
    banks[int(settings.top_hz * size / rate + 0.5) :] = 0
    require(
        bool(banks.any(0).all()),
        f"features.dim={settings.dim}: its {settings.filters} filters are finer than the spectrum"
        " of a frame; lower it or raise features.frame_seconds",
    )
    return banks.repeat_interleave(2, 0) if settings.power else banks


def liftered_dct(settings: FeatureSettings) -> Tensor:
    """`(filters, cepstra)`. It leaves out c0, which holds only the level, unless asked."""
    first = 0 if settings.energy else 1
    cosines = create_dct(first + settings.cepstra, settings.filters, "ortho")[:, first:]
    if not settings.lifter:
        return cosines.contiguous()
    order = torch.arange(first, first + settings.cepstra)
    return cosines * (1 + settings.lifter / 2 * torch.sin(torch.pi * order / settings.lifter))


def append_derivatives(cepstra: Tensor, position: Tensor, length: Tensor, count: int) -> Tensor:
    """Append regressions over five frames, repeating each clip's first and last frame.

    This is `torchaudio.functional.compute_deltas` for packed clips. `position` and `length`
    give each frame's place in its clip, and that clip's number of frames.
    """
    here, later = torch.arange(len(cepstra), device=cepstra.device), length - 1 - position
    spans = [(here + later.clamp_max(n), here - position.clamp_max(n)) for n in (1, 2)]
    parts = [cepstra]
    for _ in range(count):
        near, far = (
            parts[-1].index_select(0, ahead).sub_(parts[-1].index_select(0, behind))
            for ahead, behind in spans
        )
        parts.append(near.add_(far, alpha=2).div_(10))
    return torch.cat(parts, 1)
