"""Learning the directions in which echo, noise and microphones move a supervector."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from spkid_torch.algorithms.map import principal
from spkid_torch.data.clips import Clip
from spkid_torch.data.extraction import Extractor, on_all_cores
from spkid_torch.data.rooms import in_a_room
from spkid_torch.errors import AudioError
from spkid_torch.models import Supervectors
from spkid_torch.models.directions import quantised

_ROOMS_A_SPEAKER = 8
_SECONDS = 12
_MOST_SPEAKERS = 128
_SPEAKERS_A_DIRECTION = 3  # With fewer, the directions would be those of their voices.


def with_rooms(
    model: Supervectors, clips: Sequence[Clip], extractor: Extractor, most: int, seed: int
) -> Supervectors:
    """Play the speakers in simulated rooms, and keep at most `most` directions.

    Those hold some of these very voices, so the model then serves other people better than them.
    """
    speakers = defaultdict(list)
    for clip in clips:
        speakers[clip.speaker].append(clip)
    random, rate = np.random.default_rng(seed), extractor.mfcc.settings.sample_rate
    chosen = random.permutation(sorted(speakers))[:_MOST_SPEAKERS]

    def played(turn: tuple[str, np.random.Generator]) -> list[Tensor]:
        name, lots = turn
        clean = _speech_of(speakers[name], extractor, _SECONDS * rate)
        copies = [in_a_room(clean, rate, lots) for _ in range(_ROOMS_A_SPEAKER)]
        return list(map(torch.from_numpy, [clean, *copies]))

    moves = []
    for waveforms in on_all_cores(played, zip(chosen, random.spawn(len(chosen)), strict=True)):
        statistics = model.streams.statistics(extractor.mfcc(waveforms))
        vectors = model.streams.supervectors(*statistics, model.relevance)
        moves.append(vectors[1:] - vectors[0])
    directions, _ = principal(torch.cat(moves), min(most, len(chosen) // _SPEAKERS_A_DIRECTION))
    return model.changed(rooms=quantised(directions))


def _speech_of(clips: Sequence[Clip], extractor: Extractor, most: int) -> np.ndarray:
    """The first `most` samples of these clips, end to end."""
    parts = []
    for speech in map(extractor.read, clips):
        if isinstance(speech, AudioError):
            raise speech
        parts.append(speech.samples)
        if sum(map(len, parts)) >= most:
            break
    return np.concatenate(parts)[:most]
