"""Voice activity detection (VAD) with Silero's network and weights, batched over clips."""

from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import safetensors.torch
import soxr
import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad
from torch.nn.utils.rnn import pad_sequence

from spkid_torch.audio.speech import Speech
from spkid_torch.devices import no_autocast
from spkid_torch.errors import SpkidError

RATE, CHUNK, CONTEXT = 16000, 512, 64
"""The network gives a probability for each chunk of 32 ms, and also hears the samples before it."""

type State = tuple[Tensor, Tensor]

SPEECH = 0.35
"""The probability from which a block counts as speech."""

SURE, _FEWEST_BLOCKS = 0.6, 9
_CHUNKS_AT_ONCE = 2048


class Silero(torch.nn.Module):
    """Each convolution sees only its chunk's four spectra, and so is one matrix."""

    def __init__(self, state: dict[str, Tensor]) -> None:
        super().__init__()
        self.window, self.layers, length = state["stft_conv.weight"][0, 0], [], 4
        for n, stride in enumerate((1, 2, 2, 1), 1):
            weight, bias = state[f"conv{n}.weight"], state[f"conv{n}.bias"]
            taps = torch.arange(length) - torch.arange(0, length, stride).unsqueeze(1) + 1
            matrix = weight[:, :, taps.clamp(0, 2)] * ((taps >= 0) & (taps <= 2))
            self.layers.append(
                (matrix.permute(2, 0, 3, 1).flatten(0, 1).flatten(1), bias.repeat(len(taps)))
            )
            length = len(taps)
        self.lstm = torch.nn.LSTM(128, 128, device="meta")
        names = "weight_ih", "weight_hh", "bias_ih", "bias_hh"
        self.lstm.load_state_dict({f"{n}_l0": state[f"lstm_cell.{n}"] for n in names}, assign=True)
        self.last = state["final_conv.weight"].flatten(), state["final_conv.bias"]

    def encoded(self, chunks: Tensor) -> Tensor:
        """`(chunks, CONTEXT + CHUNK)` to `(chunks, 128)`."""
        frames = pad(chunks, (0, CONTEXT), "reflect").unfold(1, 256, 128) * self.window
        squares = torch.view_as_real(torch.fft.rfft(frames)).square_()
        x = torch.add(*squares.unbind(3)).sqrt_().flatten(1)[None, :, None].permute(0, 3, 1, 2)
        for weight, bias in self.layers:  # On AMD, oneDNN's convolution is thrice BLAS's product.
            x = conv2d(x, weight[..., None, None], bias).relu_()
        return x[0, :, :, 0].T

    def forward(self, encoded: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """`(chunks, clips, 128)` to probabilities `(chunks, clips)`."""
        hidden, after = self.lstm(encoded, state)
        return (hidden.relu() @ self.last[0] + self.last[1]).sigmoid(), after


@cache
def silero() -> Silero:
    """Importing Silero's package would set torch to one thread, so only its file is read."""
    if not (found := find_spec("silero_vad")) or not found.origin:
        raise SpkidError("silero-vad is not installed; pip install silero-vad")
    weights = Path(found.origin).with_name("data") / "silero_vad_16k.safetensors"
    with torch.inference_mode(False):
        return Silero(safetensors.torch.load(weights.read_bytes())).eval()


@no_autocast()
@torch.no_grad()
def by_chunk(clips: Sequence[np.ndarray]) -> list[np.ndarray]:
    """That of speech in each chunk of each clip, whose samples are float32 at `RATE`."""
    network, counts = silero(), [-(-len(clip) // CHUNK) for clip in clips]
    # Each clip begins on a chunk, after one of zeros.
    starts = np.cumsum([1, *(count + 1 for count in counts)])
    signal = np.zeros(starts[-1] * CHUNK, np.float32)
    for clip, start in zip(clips, starts * CHUNK, strict=False):
        signal[start : start + len(clip)] = clip
    chunks = torch.from_numpy(signal)[CHUNK - CONTEXT :].unfold(0, CONTEXT + CHUNK, CHUNK)
    encoded = torch.cat(list(map(network.encoded, chunks.split(_CHUNKS_AT_ONCE))))
    own = [encoded[start - 1 : start - 1 + n] for start, n in zip(starts, counts, strict=False)]
    found: dict[int, np.ndarray] = {}
    # Like lengths together, so that little is padded.
    for size in {n.bit_length() for n in counts}:
        group = [at for at, n in enumerate(counts) if n.bit_length() == size]
        state, parts = None, []
        for part in pad_sequence([own[at] for at in group]).split(2 * _CHUNKS_AT_ONCE):
            probabilities, state = network(part, state)
            parts.append(probabilities)
        found |= dict(zip(group, torch.cat(parts).T.numpy(), strict=True))
    return [found[at][:count] for at, count in enumerate(counts)]


@no_autocast()
@torch.no_grad()
def following(samples: np.ndarray, state: State | None) -> tuple[np.ndarray, State]:
    """For live audio: whole chunks after their context, and the state that the last call gave."""
    network, chunks = silero(), torch.from_numpy(samples).unfold(0, CONTEXT + CHUNK, CHUNK)
    probabilities, state = network(network.encoded(chunks).unsqueeze(1), state)
    return probabilities[:, 0].numpy(), state


def by_block(clips: Sequence[Speech], sample_rate: int) -> list[np.ndarray]:
    """The probability of speech in each 10 ms block of each clip."""
    samples = [clip.samples for clip in clips]
    if sample_rate != RATE:
        samples = [soxr.resample(each, sample_rate, RATE) for each in samples]
    return [
        probabilities[
            np.minimum(np.arange(80, 160 * len(clip.blocks), 160) // CHUNK, len(probabilities) - 1)
        ]
        for clip, probabilities in zip(clips, by_chunk(samples), strict=True)
    ]


def has_speech(probabilities: np.ndarray) -> bool:
    """From the blocks' probabilities. It errs toward yes, since the threshold judges next."""
    return int((probabilities > SURE).sum()) >= _FEWEST_BLOCKS


def near_speech(probabilities: np.ndarray, margin: float, least: float = SPEECH) -> np.ndarray:
    """Which blocks are speech, or within `margin` seconds of it."""
    reach = round(100 * margin)
    running = np.pad((probabilities > least).cumsum(), reach, "edge")
    running[:reach] = 0
    return running[2 * reach :] > np.append(0, running)[: len(probabilities)]
