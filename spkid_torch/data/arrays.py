"""Waveforms that are already in memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from spkid_torch.data.streams import CHUNK, Stream, UnusableError


def open_stream(waveform: Any, rate: Any) -> Stream:
    """Wrap `(samples,)`, `(channels, samples)` or `(samples, channels)` of any real type."""
    frames = _as_frames(_as_array(waveform))
    zero, full_scale = _range_of(frames.dtype)

    def chunks(first: int, last: int) -> Iterator[np.ndarray]:
        wanted, size = frames[first:last], CHUNK // frames.shape[1]
        for position in range(0, len(wanted), size):
            chunk = wanted[position : position + size].astype(np.float32, order="C")
            chunk -= zero
            chunk /= full_scale
            yield chunk

    return Stream(_as_hertz(rate), frames.shape[1], len(frames), chunks)


def _as_array(waveform: Any) -> np.ndarray:
    if hasattr(waveform, "detach"):  # A tensor; numpy has no bfloat16.
        waveform = waveform.detach().cpu()
        waveform = (waveform.float() if waveform.is_floating_point() else waveform).numpy()
    try:
        array = np.asarray(waveform)
    except (ValueError, TypeError, RuntimeError) as error:
        raise UnusableError("is not one array of samples; give each clip by itself") from error
    if array.dtype.kind not in "iuf":
        raise UnusableError(f"holds {array.dtype} values; give integer or float samples")
    return array


def _as_frames(array: np.ndarray) -> np.ndarray:
    """Put time first. It is the longer axis."""
    if not array.size:
        raise UnusableError("holds no samples; give a recording of speech")
    frames = array.squeeze()
    if frames.ndim > 2:
        raise UnusableError(f"has shape {array.shape}; give one clip, as (channels, samples)")
    if frames.ndim < 2:
        return frames.reshape(-1, 1)
    return frames if frames.shape[0] >= frames.shape[1] else frames.T


def _range_of(dtype: np.dtype) -> tuple[float, float]:
    """The value of silence, and the distance from it to full scale."""
    if dtype.kind == "f":
        return 0.0, 1.0
    # No audio has 64 bits: such integers come from Python lists.
    half = 2.0 ** (min(8 * dtype.itemsize, 32) - 1)
    return (half if dtype.kind == "u" and dtype.itemsize < 8 else 0.0), half


def _as_hertz(rate: Any) -> int:
    try:
        if not isinstance(rate, str) and int(rate) == rate > 0:
            return int(rate)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        pass
    raise UnusableError("has no whole, positive sample rate; give (waveform, rate in hertz)")
