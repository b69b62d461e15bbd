"""Waveforms that are already in memory."""

from typing import Any

import numpy as np

from spkid_torch.audio.streams import CHUNK, Chunks, OpenAudio, UnusableError


def open_stream(waveform: Any, rate: Any, channel: int | None) -> OpenAudio:
    """Wrap `(samples,)`, `(channels, samples)` or `(samples, channels)` of any real type.

    Bytes are 16-bit little-endian mono.
    """
    frames = _as_frames(_as_array(waveform), channel)
    zero, full_scale = _range_of(frames.dtype)

    def chunks(first: int, last: int) -> Chunks:
        wanted, size = frames[first:last], CHUNK // frames.shape[1]
        for position in range(0, len(wanted), size):
            chunk = wanted[position : position + size].astype(np.float32, order="C")
            chunk -= zero
            chunk /= full_scale
            yield first + position, chunk

    return OpenAudio(_as_hertz(rate), frames.shape[1], len(frames), chunks)


def is_bytes(given: Any) -> bool:
    """Whether these are plain bytes, as opposed to a view of samples that knows their type."""
    if isinstance(given, memoryview):
        return given.format[-1] in "Bc"
    return isinstance(given, bytes | bytearray)


def _as_array(waveform: Any) -> np.ndarray:
    if is_bytes(waveform):
        content = bytes(waveform)
        if len(content) % 2:
            raise UnusableError(
                f"has an odd number of bytes, {len(content)}; give whole 16-bit samples"
            )
        return np.frombuffer(content, "<i2")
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


def _as_frames(array: np.ndarray, channel: int | None) -> np.ndarray:
    """Put time first. It is the longer axis."""
    if not array.size:
        raise UnusableError("holds no samples; give a recording of speech")
    frames = array.squeeze()
    if frames.ndim < 2:
        return frames.reshape(-1, 1)
    if frames.shape != array.shape[-2:]:
        raise UnusableError(f"has shape {array.shape}; give one clip, or list(batch) for several")
    if frames.shape[0] >= frames.shape[1]:
        return frames
    if len(frames) > 2 and channel is None:  # Two rows are stereo, as torchaudio gives it.
        raise UnusableError(
            f"has shape {array.shape}, which may be channels or a batch; give list(batch) with"
            " sample_rate= for several clips, or (samples, channels) for one"
        )
    return frames.T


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
