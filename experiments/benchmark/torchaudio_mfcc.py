"""Our features as a torchaudio user would compute them."""

from collections.abc import Callable

import torch
import torchaudio
from torch import Tensor
from torchaudio.functional import compute_deltas, preemphasis

from spkid_torch import FeatureSettings


def finished(cepstra: Tensor, settings: FeatureSettings) -> Tensor:
    """From `(..., c0 and cepstra, frames)` to `(..., frames, dim)`."""
    parts = [cepstra[..., 1:, :]]
    if settings.mean_removal:
        parts[0] = parts[0] - parts[0].mean(-1, keepdim=True)
    for _ in range(settings.derivatives):
        parts.append(compute_deltas(parts[-1]))
    return torch.cat(parts, -2).mT


def torchaudio_mfcc(
    settings: FeatureSettings, device: torch.device | str = "cpu"
) -> Callable[[Tensor], Tensor]:
    """From padded `(clips, samples)` to `(clips, frames, dim)`."""
    spectrum = {
        "n_fft": settings.fft_samples,
        "win_length": settings.frame_samples,
        "hop_length": settings.hop_samples,
        "n_mels": settings.filters,
        "window_fn": torch.hamming_window,
        "center": False,
    }
    mfcc = torchaudio.transforms.MFCC(n_mfcc=settings.cepstra + 1, melkwargs=spectrum).to(device)
    return lambda padded: finished(mfcc(preemphasis(padded)), settings)
